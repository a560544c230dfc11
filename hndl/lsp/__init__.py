"""The language server: the Language Server Protocol's adapter over `editor/`.

| File | Job |
| --- | --- |
| `transport` | Messages over standard input and output |
| `server`, `abilities` | The server's state, and what its client can do |
| `syncing`, `features` | A handler for each notification, and for each request |
| `documents`, `text` | What the editor has open, and positions in it |
| `annotator`, `background` | Keeping diagnostics current, with slow work on other threads |
| `annotations`, `suggestions`, `cards` | The editor's replies in the protocol's types |
"""

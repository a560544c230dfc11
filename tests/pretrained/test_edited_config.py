"""A config.json that was edited by hand is refused at the line of the mistake."""

import pytest

from hndl import analyze


@pytest.mark.parametrize(
    ("text", "place", "remedy"),
    [
        ('{\n  "model_type": "bert",\n}', "line 2, column 23", "remove that comma"),
        ('\ufeff{\r\n  "a": [1, 2,\r\n  ]\r\n}', "line 2, column 13", "remove that comma"),
        ('{\n  "a": 1\n  "b": 2\n}', "line 3, column 3", "add the comma"),
        ('{\n  // small\n  "a": 1\n}', "line 2, column 3", "remove that comment"),
        ('{\n  "a": True\n}', "line 2, column 8", "true, false and null"),
        ('{\n  "a": 1,\n  "mod', "line 3, column 3", "cut short"),
    ],
)
def test_the_place_and_the_remedy(tmp_path, text, place, remedy):
    (tmp_path / "config.json").write_bytes(text.encode())
    (tmp_path / "model.safetensors").touch()
    (error,) = analyze(f'pretrained(r"{tmp_path.as_posix()}")').errors
    assert error.code == "E_PRETRAINED" and error.message.endswith(f"config.json is not valid JSON at {place}")
    assert remedy in error.help

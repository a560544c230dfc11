"""The widgets. They need anywidget, so this package is imported only when one is asked for."""

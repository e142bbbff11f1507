"""The explorer: ipywidgets for its controls, anywidget for its graph."""

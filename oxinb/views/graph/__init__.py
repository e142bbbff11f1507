"""A placement as a drawn graph: one layout for the widget, the report and the static SVG."""

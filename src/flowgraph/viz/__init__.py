"""Drawings of graphs, and the page that shows a traced run."""

from flowgraph.viz.dot import to_dot
from flowgraph.viz.page import notebook_page, to_html
from flowgraph.viz.render import notebook_picture, render

__all__ = ["notebook_page", "notebook_picture", "render", "to_dot", "to_html"]

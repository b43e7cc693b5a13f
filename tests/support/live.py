"""A live view, driven through its widgets with no browser."""

import time

import ipycytoscape
import ipywidgets


def widgets_in(widget):
    """The widget and all inside it that are on show."""
    if widget.layout.display != "none":
        yield widget
        for child in getattr(widget, "children", ()):
            yield from widgets_in(child)


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


class Driver:
    def __init__(self, view):
        self.view = view

    def find(self, kind):
        return [widget for widget in widgets_in(self.view.widget) if isinstance(widget, kind)]

    @property
    def canvas(self):
        return self.find(ipycytoscape.CytoscapeWidget)[0]

    @property
    def text(self):
        return " ".join(widget.value for widget in self.find(ipywidgets.HTML))

    @property
    def buttons(self):
        return {button.description: button for button in self.find(ipywidgets.Button) if not button.disabled}

    def field(self, name):
        return next(widget for widget in self.find(ipywidgets.ValueWidget) if widget.description == name)

    def nodes(self, key):
        return {n.data["step"]: n.data[key] for n in self.canvas.graph.nodes if n.data["role"] in ("step", "header")}

    def press(self, text):
        eventually(lambda: text in self.buttons)
        self.buttons[text].click()

    def run(self, button="Run"):
        """Press a button, and wait until the view shows that the run has paused or ended."""
        self.press(button)
        run = self.view.run
        eventually(lambda: run.status != "running" and f" {run.status}</span>" in self.text)
        self.view.refresh()
        return run

    def click(self, step, event="tap", roles=("step", "header")):
        """Send the message that the browser sends."""
        data = next(n.data for n in self.canvas.graph.nodes if n.data["step"] == step and n.data["role"] in roles)
        self.canvas._handle_custom_msg({"widget": "node", "event": event, "data": {"data": data}}, [])

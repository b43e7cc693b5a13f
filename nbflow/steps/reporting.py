"""Steps that present tables: Chart and Report."""

from __future__ import annotations

import html
import re
import uuid
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, Unpack
from urllib.parse import quote

from nbflow.core.disk_table import DiskTable, project_at
from nbflow.core.errors import DataError, FlowError, plural, suggest
from nbflow.core.figures import figure_bytes
from nbflow.core.table import to_pandas
from nbflow.expressions.markup import compile_markup
from nbflow.expressions.namespace import Namespace
from nbflow.expressions.proxies import to_text
from nbflow.expressions.sandbox import Inserted
from nbflow.expressions.templates import FunctionValue, Value
from nbflow.model import settings
from nbflow.model.plan import Declaration, Node
from nbflow.model.step import Common, Step
from nbflow.runtime.context import StepContext, attempt_of
from nbflow.steps.batches import read_table
from nbflow.steps.formats import report_outcome
from nbflow.tables.charts import KINDS, make_plot
from nbflow.tables.flattening import column_name, flatten
from nbflow.tables.formats import Remarks
from nbflow.tables.frames import need_columns
from nbflow.tables.html_writing import TAG_STYLES, block_html, html_page, text_html


class Chart(Step):
    """Draw a table as a bar, line, area, scatter, histogram or box chart, which is a matplotlib figure.

    ``y`` is a column or a list of them, and ``color`` a column that splits the rows into series. Bars, lines and areas
    add up the rows that have the same ``x``, or with no ``y`` count them. A histogram takes only ``x``. A box chart
    has a box of ``y`` for each ``x``, or with no ``y`` one box of ``x``.

    Example::

        nf.Chart("sales", "line", x="day", y="amount", color="region", title="Sales by day")
    """

    family = "table"
    table = settings.Table(required=True, help="The table.")
    kind = settings.Choice(KINDS, required=True, help="The kind of chart.")
    x = settings.Column(required=True, help="The column along the bottom.")
    y = settings.Columns(help="The column of numbers, or several. By default, the count of rows.")
    color = settings.Column(help="A column that splits the rows into series.")
    title = settings.Text(help="The title. By default it names the columns.")
    into = settings.Property(default="chart", required=True, help="The name of the figure.")

    def __init__(
        self,
        table: Any,
        kind: str,
        x: Hashable,
        y: Hashable | Sequence[Hashable] | None = None,
        *,
        color: Hashable | None = None,
        title: Any = None,
        into: str = "chart",
        **common: Unpack[Common],
    ) -> None:
        super().__init__(table, kind, x, y, color, title, into, **common)

    def check(self, node: Node) -> None:
        if self.kind == "scatter" and not self.y:
            raise FlowError("a scatter chart needs y too.")
        if self.kind == "histogram" and self.y:
            raise FlowError("a histogram counts the values of x, so it takes no y. Remove y, or use a 'bar' chart.")
        if self.color is not None and len(self.y or ()) > 1:
            raise FlowError("each column in y gets a colour, so color cannot be given too. Give one y, or no color.")

    def summary(self) -> str:
        return f"{self.kind} of {', '.join(map(str, self.y or [self.x]))}"

    def run(self, ctx: StepContext) -> None:
        table, remarks = read_table(ctx), Remarks()
        x, ys = column_name(self.x), [column_name(name) for name in self.y or ()]
        color = None if self.color is None else column_name(self.color)
        columns = list(dict.fromkeys([x, *ys, *filter(None, [color])]))
        if isinstance(table, DiskTable):  # Only the columns that are drawn are loaded.
            names = list(map(column_name, table.columns))
            table = to_pandas(project_at(table, list(map(names.index, columns))) if {*columns} <= {*names} else table)
        table = flatten(table)
        if table.shape == (0, 0):  # An empty list of dicts cannot say which columns it has.
            table = table.reindex(columns=columns)
        need_columns(table, columns, ctx.compiled["table"].name or "table")
        plot = make_plot(table, self.kind, x, ys, color, None if self.title is None else ctx.text("title"), remarks)
        figure_bytes(plot)  # What cannot be drawn fails here, and not in the step that shows it.
        ctx.put(self.into, plot)
        report_outcome(ctx, f"drew {plural(len(table), 'row')}", remarks)


class _Parts(settings.Setting):
    info_text = "a list of names of properties and Markdown texts"

    def validate(self, obj: Any, value: Any) -> Any:
        return list(super().validate(obj, [value] if isinstance(value, str) else value))

    def accepts(self, value: Any) -> bool:
        return isinstance(value, list | tuple) and len(value) > 0

    def compile(self, value: Any, node: Node) -> list[Value]:
        return [compile_markup(part) if isinstance(part, str) or callable(part) else Value(part) for part in value]

    def expressions(self, compiled: Any) -> Iterable[settings.Compiled]:
        return list(compiled)

    def sources(self, compiled: Any) -> Iterable[str]:
        return [text for text in _constant_texts(compiled) if text.isidentifier()]


class Report(Step):
    """Make one HTML page, which needs nothing outside it, from text, tables and figures.

    A part is the name of a property, or else a Markdown template. What a template inserts stays text, unless it is a
    table or a figure, or ends in ``| safe``. ``Write`` saves the page as ``.html``, and ``Email(html=)`` sends it.

    Example::

        nf.Report(["# Members in {{ region }}", "There are **{{ input.members | length }}**.", "members"])
    """

    family = "table"
    parts = _Parts(required=True, help="Names of tables and figures, and Markdown templates, from top to bottom.")
    into = settings.Property(default="report", required=True, help="The name of the page.")

    def __init__(self, parts: Sequence[Any] | str, *, into: str = "report", **common: Unpack[Common]) -> None:
        super().__init__(parts, into, **common)

    def declare(self, node: Node) -> Declaration:
        return super().declare(node).reading(*_constant_texts(node.compiled["parts"]))

    def summary(self) -> str:
        return plural(len(self.parts), "part")

    def run(self, ctx: StepContext) -> None:
        remarks = Remarks()
        body = "\n".join(self._part_html(ctx, part, remarks) for part in ctx.compiled["parts"])
        heading = re.search(r"<h[1-6]>(.*?)</h", body)
        title = html.unescape(re.sub(r"<[^>]*>", "", heading[1])) if heading else self.into
        ctx.put(self.into, html_page(body, title))
        counts = f"{plural(body.count('<table'), 'table')} and {plural(body.count('<img'), 'figure')}"
        report_outcome(ctx, f"made a page with {counts}", remarks)

    def _part_html(self, ctx: StepContext, part: Value, remarks: Remarks) -> str:
        source, scope = part.source, attempt_of(ctx).namespace()
        if type(source) is str and part.constant and (source in ctx.input or source.isidentifier()):
            if source not in ctx.input:
                raise DataError(
                    f"there is no property {source!r}. {suggest(source, ctx.input)} "
                    f"To show the word itself, write nf.literal({source!r})."
                )
            name, value = source, ctx.input[source]
        elif isinstance(source, str):
            return _markdown_html(part, scope, remarks)
        else:
            name, value = source.__name__ if isinstance(part, FunctionValue) else "part", part.render(scope)
        if isinstance(value, list) and not value:
            return "<p>No rows.</p>"
        return block_html(value, name, remarks) or f"<p>{text_html(to_text(value))}</p>"


def _constant_texts(parts: Iterable[Value]) -> list[str]:
    """Return the parts that may be names of properties."""
    return [part.source for part in parts if part.constant and type(part.source) is str and "\n" not in part.source]


def _markdown_html(template: Value, scope: Namespace, remarks: Remarks) -> str:
    """Render a Markdown template. Its values wait behind placeholders while it is parsed, so none is read as markup."""
    from markdown_it import MarkdownIt

    values: list[str] = []
    mark = f"x{uuid.uuid4().hex}x"
    placeholder = rf"{mark}(\d+)x"

    def hold(text: str, _: str) -> str:
        if isinstance(text, Inserted) and text.filter == "safe":
            return text
        values.append(html.unescape(text) if isinstance(text, Inserted) and text.filter else text)
        return f"{mark}{len(values) - 1}x"

    def in_link(found: re.Match[str]) -> str:
        value = values[int(found[1])]
        return quote(value, safe="") if found.start() else markdown.normalizeLink(value)

    def in_text(found: re.Match[str]) -> str:
        value = values[int(found[1] or found[2])]
        block = block_html(value.value, "a value in the text", remarks) if isinstance(value, Inserted) else None
        return block or (f"<p>{text_html(value)}</p>" if found[1] else text_html(value))

    markdown = MarkdownIt("js-default")
    # Text in triple quotes is indented with the code around it, which Markdown would take for a block of code.
    markdown.disable("code")
    tokens = markdown.parse(template.render_text(scope, hold))
    for token in (each for block in tokens for each in [block, *(block.children or ())]):
        if token.tag in TAG_STYLES and token.nesting >= 0:
            token.attrs["style"] = f"{TAG_STYLES[token.tag]};{token.attrs.get('style', '')}"
        if token.type == "image":
            raise DataError("a report is one file, so it cannot link to a picture. Give a figure as a part.")
        if token.type == "link_open":
            address = re.sub(placeholder, in_link, str(token.attrs["href"]))
            token.attrs = {"href": address} if markdown.validateLink(address) else {}
    page: str = markdown.renderer.render(tokens, markdown.options, {})
    return re.sub(f"<p>{placeholder}</p>|{placeholder}", in_text, page)

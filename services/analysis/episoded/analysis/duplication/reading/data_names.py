"""Python strings that name a table, a relation, a field or a type. They equal a tab id or a label only by chance."""

import ast
import re
from collections.abc import Iterator

# Django's, SQLAlchemy's and Python's own calls whose positional strings are such names.
_CALLS = re.compile(
    "Count|Sum|Avg|Min|Max|F|OuterRef|Prefetch|FilteredRelation|ArrayAgg|StringAgg"
    "|values|values_list|order_by|group_by|select_related|prefetch_related|only|defer|distinct|latest|earliest"
    "|ForeignKey|ManyToManyField|OneToOneField|get_model|get_field|get_collection"
    "|relationship|backref|Table|table|Column|column|mapped_column|Index|UniqueConstraint"
    "|joinedload|selectinload|subqueryload|getattr|hasattr|setattr|getLogger"
)
# Keyword arguments and class attributes whose strings are such names.
_SETTINGS = re.compile(
    r"(default_)?related(_query)?_name|db_(table|column)|__tablename__|table_?name|back_populates|backref|secondary"
    r"|(to|from)_field|through|app_label|model_name|context_object_name|verbose_name_plural|ordering"
    r"|(update_|search_|read_?only_|raw_id_|filterset_|ordering_)?fields|unique_together"
    r"|list_(display|filter|select_related)|__all__|__slots__"
)
# Dictionaries of data, whose keys are field names.
_RECORDS = re.compile("context|ctx|(cleaned_|validated_)?data|row|record|kwargs|payload|json|GET|POST")


def data_names_in(node: ast.AST) -> Iterator[ast.AST]:
    """The children of this node, or their items, that are names of data."""
    for name in _name_positions(node):
        yield from name.elts if isinstance(name, ast.List | ast.Tuple | ast.Set) else [name]
    yield from _type_names(getattr(node, "annotation", None) or getattr(node, "returns", None))


def _type_names(annotation: ast.AST | None) -> Iterator[ast.AST]:
    """As in `Mapped[list["Review"]]`. The strings of `Literal`, and the extras of `Annotated`, are values."""
    match annotation:
        case ast.Constant():
            yield annotation
        case ast.Subscript(value=generic, slice=ast.Tuple(elts=[first, *_])) if _name(generic) == "Annotated":
            yield from _type_names(first)
        case ast.Subscript(value=generic, slice=inner) if _name(generic) != "Literal":
            yield from _type_names(inner)
        case ast.Tuple() | ast.List() | ast.BinOp():
            for child in ast.iter_child_nodes(annotation):
                yield from _type_names(child)


def _name_positions(node: ast.AST) -> list[ast.expr]:
    match node:
        case ast.Call(func=ast.Attribute(attr="get", value=holder), args=[key, *_]) | ast.Subscript(
            holder, key
        ):
            return [key] if _RECORDS.fullmatch(_name(holder)) else []
        case ast.Call(func=function, args=arguments) if _CALLS.fullmatch(_name(function)):
            # The third argument of getattr and setattr is a value.
            return arguments[:2] if _name(function).endswith("attr") else arguments
        case ast.keyword(arg=str(name), value=value) | ast.Assign(targets=[ast.Name(id=name)], value=value):
            return [value] if _SETTINGS.fullmatch(name) else []
        case ast.Dict(keys=keys, values=values):
            rows = zip(keys, values, strict=True)
            return [key for key, value in rows if isinstance(key, ast.Constant) and _holds_data(key, value)]
    return []


def _holds_data(key: ast.Constant, value: ast.expr) -> bool:
    """As in a template context: `{"orders": orders}` or `{"orders": Order.objects.all()}`."""
    if isinstance(value, ast.Name):
        return value.id == key.value
    while isinstance(value, ast.Call | ast.Attribute):
        if isinstance(value, ast.Attribute) and value.attr in ("objects", "query", "all"):
            return True
        value = value.func if isinstance(value, ast.Call) else value.value
    return False


def _name(node: ast.expr) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")

"""The rules by which OpenAI refuses the schema of a strict tool, from its guide to structured outputs."""

_KEYWORDS = {"type", "description", "title", "enum", "const", "anyOf", "$defs", "$ref", "pattern", "format"}
_KEYWORDS |= {"properties", "required", "additionalProperties", "items", "minItems", "maxItems"}
_KEYWORDS |= {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"}


def problems(schema, place="parameters"):
    """Yields what strict mode does not allow in a schema."""
    yield from (f"{place}: '{keyword}' is not permitted" for keyword in schema.keys() - _KEYWORDS)
    if not schema.keys() & {"type", "anyOf", "$ref"}:
        yield f"{place}: the schema must have a 'type'"
    if "object" in schema.get("type", ""):
        if schema.get("additionalProperties") is not False:
            yield f"{place}: 'additionalProperties' must be false"
        if sorted(schema.get("required", [])) != sorted(schema.get("properties", {})):
            yield f"{place}: 'required' must list every property"
    if "array" in schema.get("type", ""):
        yield from problems(schema.get("items", {}), f"{place}.items")
    for name, inner in [
        *schema.get("properties", {}).items(),
        *schema.get("$defs", {}).items(),
        *enumerate(schema.get("anyOf", [])),
    ]:
        yield from problems(inner, f"{place}.{name}")

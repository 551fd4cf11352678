"""What the nodes of tree-sitter's grammars mean for names. The grammars share most kinds, so they share the tables."""


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


def _fields(text: str) -> dict[str, str]:
    return {kind: field for kind, _, field in (word.partition(".") for word in text.split())}


# A node's kind, and its field that holds the name it declares. Without a field, any child is such a name.
DECLARES = _fields(
    """
    function_definition.name class_definition.name parameters lambda_parameters default_parameter.name typed_parameter
    typed_default_parameter.name assignment.left for_statement.left for_in_clause.left named_expression.name
    as_pattern_target aliased_import.alias

    function_declaration.name generator_function_declaration.name function_expression.name generator_function.name
    function_signature.name class_declaration.name abstract_class_declaration.name class.name interface_declaration.name
    type_alias_declaration.name enum_declaration.name internal_module.name variable_declarator.name formal_parameters
    required_parameter.pattern optional_parameter.pattern arrow_function.parameter catch_clause.parameter
    for_in_statement.left method_definition.name method_signature.name abstract_method_signature.name
    field_definition.property public_field_definition.name property_signature.name enum_body enum_assignment.name
    type_parameter.name pair.key

    method_declaration.name method_elem.name type_spec.name type_alias.name const_spec.name var_spec.name
    parameter_declaration.name variadic_parameter_declaration.name field_declaration.name short_var_declaration.left
    range_clause.left

    function_item.name function_signature_item.name struct_item.name enum_item.name union_item.name trait_item.name
    type_item.name associated_type.name const_item.name static_item.name mod_item.name macro_definition.name
    enum_variant.name let_declaration.pattern let_condition.pattern for_expression.pattern parameter.pattern
    closure_parameters use_as_clause.alias

    record_declaration.name annotation_type_declaration.name enum_constant.name formal_parameter.name
    catch_formal_parameter.name enhanced_for_statement.name lambda_expression.parameters inferred_parameters
    resource.name instanceof_expression.name

    struct_specifier.name class_specifier.name union_specifier.name enum_specifier.name enumerator.name preproc_def.name
    preproc_function_def.name preproc_params alias_declaration.name namespace_definition.name reference_declarator
    structured_binding_declarator
    """
)
# What may lie between such a field and the name, as in `a, (b, *x) = ...`.
PATTERNS = _fields(
    """
    pattern_list tuple_pattern list_pattern list_splat_pattern dictionary_splat_pattern object_pattern array_pattern
    rest_pattern pair_pattern.value assignment_pattern.left object_assignment_pattern.left expression_list mut_pattern
    ref_pattern reference_pattern slice_pattern
    """
)
# The kinds of `a.x`, with the fields that hold `a` and `x`.
ACCESSES = {
    "attribute": ("object", "attribute"),
    "member_expression": ("object", "property"),
    "nested_type_identifier": ("module", "name"),
    "selector_expression": ("operand", "field"),
    "qualified_type": ("package", "name"),
    "field_expression": ("value", "field"),
    "scoped_identifier": ("path", "name"),
    "scoped_type_identifier": ("path", "name"),
    "field_access": ("object", "field"),
    "method_invocation": ("object", "name"),
    "qualified_identifier": ("scope", "name"),
}
# The bodies of these hold members.
CLASSES = _words(
    """class_definition class_declaration abstract_class_declaration class interface_declaration enum_declaration
    record_declaration annotation_type_declaration struct_specifier class_specifier union_specifier struct_item
    enum_item union_item trait_item impl_item type_spec"""
)
BASE_LISTS = _words(
    """class_heritage extends_clause implements_clause extends_type_clause superclass super_interfaces
    extends_interfaces type_list"""
)
# Their own name is visible only inside them.
NAMED_EXPRESSIONS = _words("function_expression generator_function class")
OWN_THIS = _words("function_expression function_declaration generator_function generator_function_declaration object")
FUNCTIONS = _words(
    """function_definition lambda function_declaration generator_function_declaration function_expression
    generator_function function_signature arrow_function method_definition method_signature abstract_method_signature
    function_type method_declaration method_elem func_literal function_item function_signature_item closure_expression
    constructor_declaration lambda_expression preproc_function_def"""
)
COMPREHENSIONS = _words("list_comprehension set_comprehension dictionary_comprehension generator_expression")
# Scopes in every language but Python.
BLOCKS = _words(
    """statement_block block compound_statement constructor_body for_statement for_in_statement enhanced_for_statement
    for_expression for_range_loop catch_clause switch_body try_with_resources_statement mod_item"""
)
PARAMETERS = _words("parameters lambda_parameters formal_parameters parameter_list closure_parameters preproc_params")
STRINGS = _words(
    """string_content string_fragment multiline_string_fragment interpreted_string_literal_content
    raw_string_literal_content"""
)
SELF = _words("self this cls Self")

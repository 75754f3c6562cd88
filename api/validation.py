"""Validate a large body without collecting all of its errors, of which there can be millions."""

from functools import cache
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails, SchemaValidator

from service.errors import invalid

# As many as a reply names.
_ERRORS_WANTED = 20


def validate(model: type[BaseModel], value: Any) -> BaseModel:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise invalid(_details(error)) from None


def validate_large(model: type[BaseModel], value: Any) -> BaseModel:
    validator = _stopping_early(model)
    try:
        parsed: BaseModel = validator.validate_python(value)
    except ValidationError as error:
        errors = _details(error)
    else:
        return parsed
    raise invalid(_with_later_items(validator, value, errors))


def _details(error: ValidationError) -> list[ErrorDetails]:
    return error.errors(include_input=False, include_url=False)


@cache
def _stopping_early(model: type[BaseModel]) -> SchemaValidator:
    # Without `_use_prebuilt=False`, pydantic would use each model's own validator in place of this schema.
    return SchemaValidator(_failing_fast(model.__pydantic_core_schema__), _use_prebuilt=False)


def _failing_fast(schema: Any) -> Any:
    if type(schema) in (list, tuple):
        return type(schema)(map(_failing_fast, schema))
    if not isinstance(schema, dict):
        return schema
    copy = {key: _failing_fast(part) for key, part in schema.items()}
    return {**copy, "fail_fast": True} if schema.get("type") in ("list", "tuple", "dict") else copy


def _with_later_items(validator: SchemaValidator, value: Any, errors: list[ErrorDetails]) -> list[ErrorDetails]:
    """Find more bad items of the same list, since an adapter drops only those that the error names and resends."""
    match errors[0]["loc"]:
        case (str(field), int(index), *_) if isinstance(value.get(field), list):
            pass
        case _:
            return errors
    while len(errors) < _ERRORS_WANTED:
        start = index + 1
        later = [
            ErrorDetails(**{**item, "loc": (field, start + place[1], *place[2:])})
            for item in _errors_of(validator, {**value, field: value[field][start:]})
            if len(place := item["loc"]) > 1 and place[0] == field and isinstance(place[1], int)
        ]
        if not later:
            break
        errors, index = errors + later, int(later[0]["loc"][1])
    return errors


def _errors_of(validator: SchemaValidator, value: Any) -> list[ErrorDetails]:
    try:
        validator.validate_python(value)
    except ValidationError as error:
        return _details(error)
    return []

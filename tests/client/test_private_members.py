"""The private member of pydantic that we use, since no public one does the job."""

import pytest
from pydantic import BaseModel, ValidationError
from pydantic_core import SchemaValidator


class Empty(BaseModel):
    pass


def test_use_prebuilt_lets_pydantic_follow_a_models_changed_schema():
    """For client/typed.py."""
    schema = Empty.__pydantic_core_schema__
    changed = schema | {"schema": schema["schema"] | {"extra_behavior": "forbid"}}
    with pytest.raises(ValidationError, match="extra_forbidden"):
        SchemaValidator(changed, _use_prebuilt=False).validate_json('{"a": 1}')

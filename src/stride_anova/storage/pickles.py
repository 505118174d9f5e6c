"""Pickle records as the state of the saved file format, so that pickles name no internal class.

The state also holds the pandas objects that a file can only approximate, such as dtypes.
"""

import sys
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from stride_anova.core.explained import Explained
from stride_anova.core.fitted import Fitted
from stride_anova.storage import records
from stride_anova.storage.archive import VERSION, Arrays, Header, decode_header, encode_header

State = dict[str, Any]


def reduce_instance(instance: Any) -> tuple[Any, ...]:
    """Implement `__reduce__`. A public class is named as an attribute of the package."""
    cls, package = type(instance), sys.modules["stride_anova"]
    is_public = cls.__name__ in package.__all__ and getattr(package, cls.__name__) is cls
    arguments = (cls.__name__ if is_public else cls,)
    return package.create_instance, arguments, instance.__getstate__()


def build_state(
    header: Header, arrays: Arrays, objects: Mapping[str, Any], version: int = VERSION
) -> State:
    return {"header": encode_header(header, version), "arrays": arrays, **objects}


def fitted_to_state(fitted: Fitted) -> State:
    objects = fitted.schema.get_pandas_objects() | {"background": fitted.background_frame}
    objects["marginal_sample"] = fitted.marginal_sample
    objects["sampling_frame"] = fitted.sampling_rows and fitted.sampling_rows.frame
    return build_state(*records.pack_fitted(fitted), objects)


def fitted_from_state(state: State) -> Fitted:
    fitted = records.unpack_fitted(decode_header(state["header"], "The pickle"), state["arrays"])
    fitted.schema.set_pandas_objects(state["labels"], state["dtypes"])
    if (rows := fitted.sampling_rows) is not None:
        fitted = replace(fitted, sampling_rows=rows._replace(frame=state["sampling_frame"]))
    marginal_sample = state.get("marginal_sample")
    return replace(fitted, background_frame=state["background"], marginal_sample=marginal_sample)


def explained_to_state(explained: Explained) -> State:
    objects = explained.schema.get_pandas_objects() | {"index": explained.index}
    return build_state(*records.pack_explained(explained), objects)


def explained_from_state(state: State) -> Explained:
    header = decode_header(state["header"], "The pickle")
    return records.unpack_explained(header, state["arrays"], state["index"])

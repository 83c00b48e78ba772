//! Python's values as JSON. The standard module cannot write a `Decimal` as a number.

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyBytes, PyDict, PyFloat, PyInt, PyList, PyString, PyTuple};
use serde::Serialize;

/// A value that contains itself ends here too.
const MAX_DEPTH: usize = 128;

/// Each of `records` on a line.
#[pyfunction]
pub fn json_lines<'py>(records: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyBytes>> {
    let mut out = Vec::new();
    for record in records.try_iter()? {
        write(&record?, 0, &mut out)?;
        out.push(b'\n');
    }
    Ok(PyBytes::new(records.py(), &out))
}

pub fn write(value: &Bound<PyAny>, depth: usize, out: &mut Vec<u8>) -> PyResult<()> {
    if depth > MAX_DEPTH {
        return Err(PyValueError::new_err(format!("a record is nested over {MAX_DEPTH} deep")));
    }
    if let Ok(text) = value.cast::<PyString>() {
        put(text.to_str()?, out);
    } else if let Ok(truth) = value.cast::<PyBool>() {
        put(&truth.is_true(), out);
    } else if let Ok(number) = value.cast::<PyInt>() {
        match number.extract::<i64>() {
            Ok(number) => put(&number, out),
            Err(_) => out.extend(number.str()?.to_str()?.bytes()),
        }
    } else if let Ok(number) = value.cast::<PyFloat>() {
        put(&number.value(), out);
    } else if value.is_none() {
        out.extend(b"null");
    } else if let Ok(members) = value.cast::<PyDict>() {
        // A copy, since writing a value can run code that changes the dict.
        out.push(b'{');
        for (index, (name, value)) in members.copy()?.iter().enumerate() {
            out.extend((index > 0).then_some(b','));
            put(name.str()?.to_str()?, out);
            out.push(b':');
            write(&value, depth + 1, out)?;
        }
        out.push(b'}');
    } else if value.is_instance_of::<PyList>() || value.is_instance_of::<PyTuple>() {
        out.push(b'[');
        for (index, item) in value.try_iter()?.enumerate() {
            out.extend((index > 0).then_some(b','));
            write(&item?, depth + 1, out)?;
        }
        out.push(b']');
    } else {
        write_other(value, depth, out)?;
    }
    Ok(())
}

/// A `Decimal`, a time, a `UUID`, another kind of mapping, or what NumPy and pandas have for a plain value.
fn write_other(value: &Bound<PyAny>, depth: usize, out: &mut Vec<u8>) -> PyResult<()> {
    let py = value.py();
    if let Ok(is_finite) = value.call_method0(intern!(py, "is_finite")) {
        let digits = if is_finite.is_truthy()? {
            value.call_method1("__format__", ("f",))?.extract()?
        } else {
            "null".to_owned()
        };
        out.extend(digits.into_bytes());
        return Ok(());
    }
    let plain = match value.get_type().name()?.to_str()? {
        "NaTType" | "NAType" => py.None().into_bound(py),
        "datetime64" if value.str()? == "NaT" => py.None().into_bound(py),
        "UUID" | "datetime64" => value.str()?.into_any(),
        // Widened as it is, 0.1 would gain digits.
        "float16" | "float32" => py.get_type::<PyFloat>().call1((value.str()?,))?,
        _ if value.hasattr("keys")? => py.get_type::<PyDict>().call1((value,))?,
        _ if value.hasattr("isoformat")? => value.call_method0("isoformat")?,
        _ if value.hasattr("tolist")? => value.call_method0("tolist")?,
        name => {
            return Err(PyTypeError::new_err(format!(
                "a record cannot have a value of type {name}"
            )));
        }
    };
    write(&plain, depth + 1, out)
}

fn put(value: &(impl Serialize + ?Sized), out: &mut Vec<u8>) {
    serde_json::to_writer(out, value).expect("a plain value can be written to memory");
}

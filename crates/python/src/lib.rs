//! The native half of the `recoflow` Python package. Ids cross as text and row numbers, and reports as JSON.

mod jobs;
mod lists;
mod matrix;
mod model;
mod waiting;

#[pyo3::pymodule]
mod _native {
    use std::ffi::OsString;

    use pyo3::prelude::*;

    #[pymodule_export]
    use crate::{
        jobs::{Job, Table},
        matrix::Matrix,
        model::Model,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");

    /// The command line. Returns its exit code.
    #[pyfunction]
    fn main(py: Python<'_>, args: Vec<OsString>) -> u8 {
        py.detach(|| {
            let code = recoflow::main(args);
            // Only a Rust program's own end does this.
            let _ = std::io::Write::flush(&mut std::io::stdout());
            code
        })
    }
}

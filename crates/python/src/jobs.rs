//! The pipeline's commands, on files or on a table in memory.

use std::path::PathBuf;

use arrow_array::ffi_stream::RecordBatchStreamReader;
use numpy::{IntoPyArray, ToPyArray};
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyList, PyTuple};
use recoflow_data::read::Frame;
use recoflow_data::storage::Location;
use recoflow_pipeline::generate::Shop;
use recoflow_pipeline::library::TrainingData;
use recoflow_pipeline::{Context, Error, EvaluateOptions, Result, Settings, Split, TrainOptions};

use crate::matrix::Matrix;
use crate::model::Model;
use crate::waiting::{json, raised, wait_for};

/// A table whose buffers are shared with its Python owner.
#[pyclass(frozen, module = "recoflow._native")]
pub struct Table(Frame);

#[pymethods]
impl Table {
    #[new]
    #[allow(unsafe_code)]
    fn new(stream: &Bound<'_, PyCapsule>) -> PyResult<Table> {
        let pointer = stream.pointer_checked(Some(c"arrow_array_stream"))?;
        // SAFETY: by Arrow's PyCapsule interface, a capsule of this name holds a stream that its consumer may move out.
        let reader = unsafe { RecordBatchStreamReader::from_raw(pointer.as_ptr().cast()) };
        let batches = reader.and_then(Iterator::collect::<Result<Vec<_>, _>>);
        let batches = batches.map_err(|e| raised(Error::Failed(format!("cannot read the table: {e}"))))?;
        Frame::new(&batches).map(Table).map_err(|e| raised(e.into()))
    }
}

#[derive(FromPyObject)]
enum Data<'py> {
    Path(String),
    Table(Bound<'py, Table>),
    Matrix(Bound<'py, Matrix>),
}

/// Settings, and the commands that can be run with them.
#[pyclass(frozen, module = "recoflow._native")]
pub struct Job(pub Settings);

impl Job {
    fn report<R: serde::Serialize>(
        &self,
        py: Python<'_>,
        command: impl FnOnce(&Context) -> Result<R> + Send + 'static,
    ) -> PyResult<String> {
        wait_for(py, self.0.clone(), |context| json(&command(context)?))
    }
}

#[pymethods]
impl Job {
    /// Reads no settings file.
    #[new]
    fn new(settings: &str) -> PyResult<Job> {
        let settings = Settings::from_json(settings).map_err(raised)?;
        settings.model.params().map_err(raised)?;
        Ok(Job(settings))
    }

    #[staticmethod]
    fn configured(
        config: Option<PathBuf>,
        overrides: &str,
        as_of: Option<String>,
        log: Option<&Bound<'_, Table>>,
    ) -> PyResult<Job> {
        let mut settings = Settings::load_with(config.as_deref(), overrides).map_err(raised)?;
        settings.as_of = as_of;
        log.map(|log| settings.read_log_from(log.get().0.clone())).transpose().map_err(raised)?;
        Ok(Job(settings))
    }

    /// The ids of the users and of the items; the offsets, columns and values of the matrix; and the report.
    fn rate<'py>(&self, py: Python<'py>, paths: Vec<String>) -> PyResult<Bound<'py, PyTuple>> {
        let (ratings, report) = wait_for(py, self.0.clone(), move |context| context.ratings(&paths))?;
        let (users, items) = (PyList::new(py, ratings.users.iter())?, PyList::new(py, ratings.items.iter())?);
        let offsets = Vec::from_iter(ratings.matrix.offsets().iter().map(|&offset| offset as i64)).into_pyarray(py);
        let (columns, values) = (ratings.matrix.columns().to_pyarray(py), ratings.matrix.values().to_pyarray(py));
        (users, items, offsets, columns, values, json(&report).map_err(raised)?).into_pyobject(py)
    }

    fn fit(&self, py: Python<'_>, data: Data<'_>, loss: bool, warm_start: Option<&str>) -> PyResult<(Model, String)> {
        let data = match data {
            Data::Path(path) => TrainingData::Path(path),
            Data::Table(table) => TrainingData::Frame(table.get().0.clone()),
            Data::Matrix(matrix) => TrainingData::Ratings(matrix.get().ratings(py, &self.0)?),
        };
        let options = TrainOptions { loss, warm_start: warm_start.map(Location::from), ..TrainOptions::default() };
        let (model, report) = wait_for(py, self.0.clone(), move |context| context.fit(data, &options))?;
        Ok((Model::new(model, &self.0), json(&report).map_err(raised)?))
    }

    /// The model in a folder, and the notes that it was saved with.
    fn load(&self, py: Python<'_>, folder: String) -> PyResult<(Model, String)> {
        let (model, notes) = wait_for(py, self.0.clone(), |context| context.load(&folder.into()))?;
        Ok((Model::new(model, &self.0), notes.to_string()))
    }

    #[allow(clippy::too_many_arguments, reason = "they are the keywords of the Python function")]
    fn evaluate(
        &self,
        py: Python<'_>,
        paths: Vec<String>,
        last: bool,
        holdout: f64,
        cut: Option<String>,
        test: Option<String>,
        top: usize,
        min_rating: Option<f32>,
    ) -> PyResult<String> {
        let split = match (test, last, cut) {
            (Some(path), false, None) => Split::TestFile { path, model: None },
            (None, true, None) => Split::LeaveLastOut,
            (None, false, cut) => cut.map_or(Split::Latest(holdout), Split::From),
            _ => return Err(raised(Error::Usage("give only one of `test`, `cut` and split=\"last\"".into()))),
        };
        self.report(py, move |context| context.evaluate(&paths, &EvaluateOptions { split, top, min_rating }))
    }

    /// The report, and the reason if the lists were refused.
    fn run(
        &self,
        py: Python<'_>,
        paths: Vec<String>,
        out: Option<String>,
        force: bool,
    ) -> PyResult<(String, Option<String>)> {
        let mut settings = self.0.clone();
        settings.gate.force = force;
        wait_for(py, settings, move |context| {
            let mut record = context.recorded_run(&paths, out.map(Location::from).as_ref());
            match record.error.take() {
                None => Ok((json(&record)?, None)),
                Some(Error::Refused(reason)) => Ok((json(&record)?, Some(reason))),
                Some(error) => Err(error),
            }
        })
    }

    fn show(&self, py: Python<'_>, user: String) -> PyResult<String> {
        self.report(py, move |context| context.show(&user))
    }

    fn status(&self, py: Python<'_>) -> PyResult<String> {
        self.report(py, Context::status)
    }

    fn generate(&self, py: Python<'_>, out: String, size: (u32, u32, u64, u32), seed: u64) -> PyResult<String> {
        let shop = Shop { users: size.0, items: size.1, events: size.2, days: size.3, seed, ..Shop::default() };
        self.report(py, move |context| context.generate(&shop, &out.into()))
    }

    fn import_spark(&self, py: Python<'_>, folder: String, ratings: Option<String>, out: String) -> PyResult<String> {
        self.report(py, move |context| context.import(&folder.into(), ratings.as_deref(), &out.into()))
    }

    fn export_spark(&self, py: Python<'_>, model: String, out: String) -> PyResult<String> {
        self.report(py, move |context| context.export(&model.into(), &out.into()))
    }
}

//! A trained model as a Python object. It never changes, so threads share it and NumPy may look at its factors.

use std::collections::BTreeMap;
use std::sync::Arc;

use numpy::{IntoPyArray, PyArray1, PyArray2, PyArrayMethods, ToPyArray};
use pyo3::exceptions::{PyKeyError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyList;
use recoflow_als::{Csr, dot};
use recoflow_data::spelling::quoted;
use recoflow_pipeline::{Error, Result, Settings, library};

use crate::lists::{Recommender, Side, Wish};
use crate::waiting::{json, raised, wait_for};

/// Rows of the listed side, best first, and their scores.
type List<'py> = (Bound<'py, PyArray1<u32>>, Bound<'py, PyArray1<f32>>);

#[pyclass(frozen, module = "recoflow._native")]
pub struct Model(Arc<Recommender>);

impl Model {
    pub fn new(model: recoflow_engine::Model, settings: &Settings) -> Model {
        Model(Arc::new(Recommender::new(model, settings.threads)))
    }

    fn row(&self, side: Side, id: &str) -> PyResult<usize> {
        let unknown = || format!("the model has no ratings of the {} {}", ["user", "item"][side as usize], quoted(id));
        self.0.side(side).0.find(id).ok_or_else(|| PyKeyError::new_err(unknown()))
    }
}

impl FromPyObject<'_, '_> for Side {
    type Error = PyErr;

    fn extract(name: Borrowed<'_, '_, PyAny>) -> PyResult<Side> {
        Ok(if name.extract::<&str>()? == "user" { Side::Users } else { Side::Items })
    }
}

impl FromPyObject<'_, '_> for Wish {
    type Error = PyErr;

    fn extract(wish: Borrowed<'_, '_, PyAny>) -> PyResult<Wish> {
        let (top, allow, deny): (i64, _, _) = wish.extract()?;
        let top = usize::try_from(top).ok().filter(|&top| top > 0);
        Ok(Wish { top: top.ok_or_else(|| raised(Error::Usage("`top` must be 1 or more".into())))?, allow, deny })
    }
}

fn list<'py>(py: Python<'py>, make: impl FnOnce() -> Result<Csr> + Send) -> PyResult<List<'py>> {
    let list = py.detach(make).map_err(raised)?;
    Ok((list.columns().to_pyarray(py), list.values().to_pyarray(py)))
}

#[pymethods]
impl Model {
    fn settings(&self) -> PyResult<String> {
        json(&self.0.model.params).map_err(raised)
    }

    fn ids<'py>(&self, py: Python<'py>, side: Side) -> PyResult<Bound<'py, PyList>> {
        PyList::new(py, self.0.side(side).0.iter())
    }

    #[allow(unsafe_code)]
    fn factors<'py>(this: &Bound<'py, Self>, side: Side) -> PyResult<Bound<'py, PyArray2<f32>>> {
        // SAFETY: the array keeps `this` alive, whose factors never move or change.
        let array = unsafe { PyArray2::borrow_from_array(&this.get().0.side(side).1.view(), this.clone().into_any()) };
        array.try_readwrite()?.make_nonwriteable();
        Ok(array)
    }

    fn recommend<'py>(&self, py: Python<'py>, user: &str, wish: Wish) -> PyResult<List<'py>> {
        let user = self.row(Side::Users, user)?;
        list(py, || self.0.recommend(user, &wish))
    }

    fn recommend_from<'py>(&self, py: Python<'py>, ratings: Vec<(String, f32)>, wish: Wish) -> PyResult<List<'py>> {
        if ratings.iter().any(|(_, rating)| !rating.is_finite()) {
            return Err(PyValueError::new_err("a rating is not a finite number"));
        }
        let known = |(item, rating): &(String, f32)| Some((self.0.model.ratings.items.find(item)? as u32, *rating));
        let row: BTreeMap<u32, f32> = ratings.iter().filter_map(known).collect();
        if row.is_empty() {
            return Err(PyKeyError::new_err("the model knows none of these items"));
        }
        list(py, || self.0.recommend_from(&Csr::from_rows([row]), &wish))
    }

    fn similar<'py>(&self, py: Python<'py>, side: Side, id: &str, wish: Wish) -> PyResult<List<'py>> {
        let row = self.row(side, id)?;
        list(py, || self.0.similar(side, row, &wish))
    }

    /// The rows of those of `users` whom the model knows, the offsets of their lists, and the lists end to end.
    #[allow(clippy::type_complexity, reason = "Python unpacks it at once")]
    fn recommend_all<'py>(
        &self,
        py: Python<'py>,
        users: Option<Vec<String>>,
        wish: Wish,
    ) -> PyResult<(Bound<'py, PyArray1<u32>>, Bound<'py, PyArray1<i64>>, List<'py>)> {
        let recommender = Arc::clone(&self.0);
        let (rows, lists) = wait_for(py, self.0.settings(), move |context| {
            let known = &recommender.model.ratings.users;
            let rows = match users {
                Some(users) => users.iter().filter_map(|id| known.find(id)).map(|row| row as u32).collect(),
                None => context.alone(|_| Ok(known.tie_order()))?,
            };
            recommender.recommend_all(context, &rows, &wish).map(|lists| (rows, lists))
        })?;
        let offsets = Vec::from_iter(lists.offsets().iter().map(|&offset| offset as i64));
        Ok((rows.into_pyarray(py), offsets.into_pyarray(py), list(py, || Ok(lists))?))
    }

    fn score<'py>(&self, py: Python<'py>, users: Vec<String>, items: Vec<String>) -> Bound<'py, PyArray1<f32>> {
        let model = &self.0.model;
        let score = |(user, item): (&String, &String)| {
            let rows = model.ratings.users.find(user).zip(model.ratings.items.find(item));
            rows.map_or(f32::NAN, |(user, item)| dot(model.users.row(user), model.items.row(item)) as f32)
        };
        py.detach(|| Vec::from_iter(users.iter().zip(&items).map(score))).into_pyarray(py)
    }

    fn explain(&self, py: Python<'_>, user: &str, item: &str) -> PyResult<String> {
        self.row(Side::Users, user).and(self.row(Side::Items, item))?;
        py.detach(|| json(&library::explain(&self.0.model, self.0.fold_in()?, user, item)?)).map_err(raised)
    }

    fn save(&self, py: Python<'_>, folder: String, notes: &str) -> PyResult<()> {
        let notes = serde_json::from_str(notes).map_err(|e| PyValueError::new_err(e.to_string()))?;
        let recommender = Arc::clone(&self.0);
        wait_for(py, self.0.settings(), move |context| context.save(&recommender.model, &notes, &folder.into()))
    }
}

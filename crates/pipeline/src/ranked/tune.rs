//! `tune`: a thorough search, whose choice goes into the settings file.

use std::io::Write;
use std::path::Path;

use recoflow_ranking::{Ranking, RankingSettings};
use toml_edit::{DocumentMut, Item, Table, Value};

use super::search::{Effort, Knob, Open};
use super::{Method, Study};
use crate::report::{Report, Tuning};
use crate::{Context, Error, Result};

impl Context {
    /// Searches from the present settings on, and writes what it chose to `file`, whose other lines stay as they are.
    pub fn tune(&self, paths: &[String], file: &Path) -> Result<Report> {
        let unusable = |cause: String| Error::Usage(format!("cannot add settings to {}: {cause}", file.display()));
        let text = if file.exists() {
            std::fs::read_to_string(file).map_err(|e| unusable(e.to_string()))?
        } else {
            String::new()
        };
        crate::Settings::parse(&text).map_err(unusable)?;
        let mut document: DocumentMut = text.parse().map_err(|_| unusable("it is not TOML".into()))?;

        let (params, step) = (self.settings.model.params()?, self.log_step(paths, None)?.0);
        let ranking = RankingSettings { method: Ranking::Learned, ..self.settings.ranking.clone() };
        let (method, mut report) =
            (Method { ranking, roster: Default::default(), ..self.method(&step, None)? }, Report::default());
        let tuning = self.alone(|team| {
            let events = report
                .timed("read", |_| step.read(team, self.settings.dir(), &|emitted| self.receive(emitted, None)))?;
            if events.timeline.is_empty() {
                return Err(Error::Usage("tuning holds out the latest events, and the log has no times".into()));
            }
            let as_of = step.as_of(&events, &mut report);
            let study = Study::new(team, events, &step, as_of, &method, 0)?;
            report.timed("tune", |_| study.tune(team, &params, &Open::all(params.objective), Effort::Thorough))
        })?;
        let tuning = tuning.ok_or(Error::Failed(
            "too few users came back in the held-out stretch to tune on; the defaults suit a log this small".into(),
        ))?;

        let Tuning { chosen, searched, .. } = &tuning;
        let number = |value: f32| Value::from(value.to_string().parse::<f64>().unwrap_or_default());
        let lines = [
            (Knob::Rank, "model", "rank", Value::from(chosen.rank as i64)),
            (Knob::Regularization, "model", "regularization", number(chosen.regularization)),
            (Knob::Alpha, "model", "alpha", number(chosen.alpha)),
            (Knob::HalfLife, "rating", "half_life", Value::from(chosen.half_life.to_string())),
        ];
        for (_, section, key, mut value) in lines.into_iter().filter(|(knob, ..)| searched.has(*knob)) {
            let entry = &mut document.entry(section).or_insert_with(|| Item::Table(Table::new()))[key];
            // A comment at the end of the line stays.
            entry.as_value().into_iter().for_each(|old| value.decor_mut().clone_from(old.decor()));
            *entry = Item::Value(value);
        }
        replace(file, &document.to_string())
            .map_err(|e| Error::Failed(format!("cannot write {}: {e}", file.display())))?;
        Ok(Report { tuning: Some(tuning), outputs: vec![file.display().to_string()], ..report })
    }
}

/// Replaces a file whole or not at all. It keeps its permissions, since it may hold a password.
fn replace(file: &Path, text: &str) -> std::io::Result<()> {
    let Ok(file) = file.canonicalize() else { return std::fs::write(file, text) };
    let mut draft = tempfile::NamedTempFile::new_in(file.parent().unwrap_or(&file))?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().set_permissions(file.metadata()?.permissions())?;
    draft.as_file().sync_all()?;
    Ok(draft.persist(file).map(drop)?)
}

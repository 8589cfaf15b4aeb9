//! Settings that a front end gives as JSON, over those of the file.

use std::path::Path;

use crate::settings::DEFAULT_FILE;
use crate::{Error, Result, Settings};

impl Settings {
    /// The settings in `overrides`, a JSON object laid out like the file, and no others.
    pub fn from_json(overrides: &str) -> Result<Settings> {
        Settings::merged(toml::Table::new(), overrides)
    }

    /// As [`Settings::load`], with each key of `overrides` in place of the file's. Its paths should be absolute.
    pub fn load_with(file: Option<&Path>, overrides: &str) -> Result<Settings> {
        // A fault in the file itself is reported with its line.
        Settings::load(file)?;
        let file = file.unwrap_or(Path::new(DEFAULT_FILE));
        let table = std::fs::read_to_string(file).ok().and_then(|text| text.parse().ok()).unwrap_or_default();
        Ok(Settings::merged(table, overrides)?.relative_to(file.parent().unwrap_or(Path::new(""))))
    }

    fn merged(mut table: toml::Table, overrides: &str) -> Result<Settings> {
        let invalid = |e| Error::Usage(format!("the settings are invalid: {e}"));
        for (name, value) in serde_json::from_str::<toml::Table>(overrides).map_err(invalid)? {
            let sections = match table.get_mut(&name) {
                Some(toml::Value::Array(several)) => &mut several[..],
                Some(one) => std::slice::from_mut(one),
                None => &mut [],
            };
            match value {
                toml::Value::Table(keys) if !sections.is_empty() => {
                    sections.iter_mut().filter_map(toml::Value::as_table_mut).for_each(|old| old.extend(keys.clone()));
                }
                value => drop(table.insert(name, value)),
            }
        }
        // The caller never saw this text, so a fault is placed by its key instead of its line.
        let text = table.to_string();
        let by_key = |problem: &str| {
            let (line, rest) = problem.strip_prefix("line ")?.split_once(": ")?;
            let key = text.lines().nth(line.parse::<usize>().ok()? - 1)?.split_once(" = ").map(|(key, _)| key);
            Some(key.filter(|key| !rest.contains(key)).map_or(rest.to_owned(), |key| format!("`{key}`: {rest}")))
        };
        Settings::parse(&text).map_err(|problem| Error::Usage(by_key(&problem).unwrap_or(problem)))
    }
}

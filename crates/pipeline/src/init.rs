//! `init`: settings for a log, from what its first rows show, and what those settings do to them.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::Path;

use recoflow_data::Progress;
use recoflow_data::log::{Account, Log, LogReader, NO_TIME, RatingSettings, Rule};
use recoflow_data::read::{Share, Source};
use recoflow_data::storage::Location;
use recoflow_data::time;
use serde::Serialize;
use toml::Value;

use crate::{Context, Error, Result, Settings};

const SAMPLE_ROWS: u64 = 100_000;
const SHOWN_ROWS: usize = 8;

#[derive(Debug, Serialize)]
pub struct Preview {
    pub file: String,
    /// The first rows as events: user, item, action and time.
    pub events: Vec<[String; 4]>,
    /// Of the rows that were looked at.
    pub rows: Account,
    /// What has to be settled in the file before a run.
    pub to_do: Vec<String>,
}

/// The first events of a log, and the account of its first rows.
fn sample(source: &Source, rating: &RatingSettings) -> recoflow_data::Result<(Vec<[String; 4]>, Account)> {
    let (rule, log, progress) =
        (Rule::new(rating)?, Log::pin(std::slice::from_ref(source), false)?, Progress::default());
    let reader = LogReader::new(&log, &rule.actions, Share::WHOLE)?;
    let (mut events, mut account, mut next_block) = (Vec::new(), Account::default(), reader.thread(&progress));
    while account.read < SAMPLE_ROWS
        && let Some(block) = next_block(&mut account)?
    {
        account.used += block.users.len() as u64;
        for row in 0..block.users.len().min(SHOWN_ROWS - events.len()) {
            let [user, item] = [block.users[row], block.items[row]]
                .map(|id| String::from_utf8_lossy(&block.text[id.range()]).into_owned());
            let (action, is_rating) =
                (rule.actions.describe(block.actions[row]), block.actions[row] == recoflow_data::log::Action::RATED);
            let amount = if is_rating {
                format!(" {}", block.amounts[row])
            } else if block.amounts[row] != 1.0 {
                format!(" × {}", block.amounts[row])
            } else {
                String::new()
            };
            events.push([
                user,
                item,
                action + &amount,
                if block.times[row] == NO_TIME { String::new() } else { time::show(block.times[row]) },
            ]);
        }
    }
    Ok((events, account))
}

impl Context {
    /// Writes `file`. If that exists, only shows what its settings do.
    pub fn init(&self, paths: &[String], file: &Path) -> Result<Preview> {
        let name = file.display().to_string();
        if file.exists() {
            let settings = Settings::load(Some(file))?;
            let (events, rows) = sample(&settings.sources(paths)?[0], &settings.rating)
                .map_err(|e| e.within(format!("under the settings that {name} already has")))?;
            return Ok(Preview {
                to_do: vec![format!("{name} exists and was left as it is; delete it to start again")],
                file: name,
                events,
                rows,
            });
        }
        let (source, rating) = (Settings::default().sources(paths)?.remove(0), RatingSettings::default());
        let (mut to_do, (mut events, mut rows)) = (Vec::new(), Default::default());
        match sample(&source, &rating) {
            Ok(found) => (events, rows) = found,
            Err(recoflow_data::Error::Settings(problem)) => to_do.push(problem),
            Err(other) => return Err(other.into()),
        }
        let Account { columns, unknown_actions, .. } = &rows;
        let (mut weights, mut unknown) = (rating.weights, Vec::new());
        for action in unknown_actions.keys().take(50) {
            weights.insert(action.clone(), 1.0);
            unknown.push(recoflow_data::spelling::quoted(action));
        }
        // Paths in the file are relative to it.
        let is_here = file.parent().is_none_or(|folder| folder.as_os_str().is_empty());
        let paths: Vec<String> = paths
            .iter()
            .map(|path| if is_here { path.clone() } else { Location::from(path.as_str()).absolute().to_string() })
            .collect();
        let text = template(&paths, columns.first().filter(|_| columns.len() == 1), &weights, &to_do);
        if !unknown.is_empty() {
            to_do.push(format!("the actions {} are not usual ones, and were given weight 1", unknown.join(", ")));
            (events, rows) = sample(&source, &Settings::parse(&text).map_err(Error::Failed)?.rating)?;
        }
        let written = std::fs::File::create_new(file).and_then(|mut new| new.write_all(text.as_bytes()));
        written.map_err(|e| Error::Failed(format!("cannot write {name}: {e}")))?;
        Ok(Preview { file: name, events, rows, to_do })
    }
}

fn inline<V: Into<Value> + Clone>(table: &BTreeMap<String, V>) -> Value {
    Value::from(table.clone())
}

fn template(
    paths: &[String],
    columns: Option<&BTreeMap<String, String>>,
    weights: &BTreeMap<String, f64>,
    problems: &[String],
) -> String {
    let problems: String =
        problems.iter().map(|problem| format!("# TO DO: {}\n", recoflow_data::spelling::printable(problem))).collect();
    let columns = columns.map_or("# columns = { user = 1, item = 2, action = 3, time = 4 }".into(), |found| {
        format!("columns = {}", inline(found))
    });
    format!(
        r#"# Settings for recoflow. `recoflow init` shows what they do to the log's first rows.

[log]
{problems}paths = {paths}
# By name, or by position from 1. The roles are user, item, action, time, event_id, quantity and rating.
{columns}
# time_zone = "Asia/Shanghai"   # for times without an offset, and for calendar days; default UTC
# date_order = "dmy"            # where 03/04/2024 is ambiguous
# year = 2024                   # where dates have none
# encoding = "windows-1252"     # if the text is not UTF-8

[rating]
# What each action is worth. Other usual names, such as pv or buy, count as these do.
weights = {weights}
# half_life = "30d"             # or "none"; unless it is set, `run` tunes it
damping = "log"                 # or "none"

[lists]
top = 100

# [store]
# url = "redis://127.0.0.1:6379"

# [items]
# paths = ["items.csv"]
"#,
        paths = Value::from(paths.to_vec()),
        weights = inline(weights),
    )
}

//! The settings file.

use std::path::{Path, PathBuf};

use recoflow_als::{Isa, Objective, Params, Solver};
use recoflow_data::log::RatingSettings;
use recoflow_data::read::Source;
use recoflow_data::spelling::suggestion;
use recoflow_data::storage::{DATA_FOLDER, Location};
use recoflow_ranking::RankingSettings;
use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use crate::inflow::IntakeSettings;
use crate::realtime::RealtimeSettings;
use crate::service::ServeSettings;
use crate::upkeep::{GateSettings, ScheduleSettings, StoreSettings};
use crate::{Error, Result};

pub const DEFAULT_FILE: &str = "recoflow.toml";

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Models, run reports and the embedded store.
    pub dir: Option<PathBuf>,
    pub threads: Option<usize>,
    #[serde(deserialize_with = "one_or_many")]
    pub log: Vec<Source>,
    /// How tables of ratings or pairs on the command line are spelled.
    pub table: Source,
    pub items: Option<Source>,
    pub users: Option<Source>,
    pub rating: RatingSettings,
    pub model: ModelSettings,
    pub ranking: RankingSettings,
    pub lists: ListSettings,
    pub store: StoreSettings,
    pub gate: GateSettings,
    pub schedule: ScheduleSettings,
    pub serve: ServeSettings,
    pub stream: IntakeSettings,
    pub realtime: RealtimeSettings,
    pub cluster: ClusterSettings,
    /// From the command line only.
    #[serde(skip)]
    pub as_of: Option<String>,
    /// The half-life is the user's own, so tuning leaves it alone.
    #[serde(skip)]
    pub sets_half_life: bool,
}

/// Whatever is not set takes the objective's default.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelSettings {
    pub objective: Option<Objective>,
    pub solver: Option<Solver>,
    pub rank: Option<usize>,
    pub iterations: Option<usize>,
    pub regularization: Option<f32>,
    pub alpha: Option<f32>,
    pub unobserved_weight: Option<f32>,
    pub cg_steps: Option<usize>,
    pub seed: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ListSettings {
    /// The length of users' lists, and of the hot list.
    pub top: usize,
    /// The length of the published lists of similar items.
    pub similar: usize,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ClusterSettings {
    pub workers: Vec<String>,
    /// Go on without a worker that is lost.
    pub retry: bool,
    pub memory: Option<Size>,
    /// Seconds between checkpoints. By default, often enough to cost at most a twentieth of the time.
    pub checkpoint_seconds: Option<f64>,
}

impl Default for ListSettings {
    fn default() -> Self {
        ListSettings { top: 100, similar: 20 }
    }
}

impl Default for ClusterSettings {
    fn default() -> Self {
        ClusterSettings { workers: Vec::new(), retry: true, memory: None, checkpoint_seconds: None }
    }
}

/// Bytes, spelled as `512MB` or `4G`, in powers of 1024.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct Size(pub usize);

impl TryFrom<String> for Size {
    type Error = String;

    fn try_from(text: String) -> Result<Size, String> {
        let plain = text.trim().to_lowercase();
        let (number, unit) = plain.split_at(plain.find(char::is_alphabetic).unwrap_or(plain.len()));
        let power = ["k", "m", "g", "t"].iter().position(|&known| known == unit.trim_end_matches(['i', 'b']));
        let bytes =
            number.trim().parse::<f64>().ok().zip(power).map(|(number, power)| number * 1024f64.powi(power as i32 + 1));
        bytes
            .filter(|&bytes| bytes >= 1.0)
            .map(|bytes| Size(bytes as usize))
            .ok_or(format!("`{text}` is not a size such as 512MB or 4GB"))
    }
}

impl ModelSettings {
    /// These settings, with `others` for whatever they leave open.
    pub fn or(self, others: ModelSettings) -> ModelSettings {
        ModelSettings {
            objective: self.objective.or(others.objective),
            solver: self.solver.or(others.solver),
            rank: self.rank.or(others.rank),
            iterations: self.iterations.or(others.iterations),
            regularization: self.regularization.or(others.regularization),
            alpha: self.alpha.or(others.alpha),
            unobserved_weight: self.unobserved_weight.or(others.unobserved_weight),
            cg_steps: self.cg_steps.or(others.cg_steps),
            seed: self.seed.or(others.seed),
        }
    }

    pub fn params(&self) -> Result<Params> {
        let defaults = Params::new(self.objective.unwrap_or_default());
        let params = Params {
            solver: self.solver.unwrap_or(defaults.solver),
            rank: self.rank.unwrap_or(defaults.rank),
            iterations: self.iterations.unwrap_or(defaults.iterations),
            regularization: self.regularization.unwrap_or(defaults.regularization),
            alpha: self.alpha.unwrap_or(defaults.alpha),
            unobserved_weight: self.unobserved_weight.unwrap_or(defaults.unobserved_weight),
            cg_steps: self.cg_steps.unwrap_or(defaults.cg_steps),
            seed: self.seed.unwrap_or(defaults.seed),
            isa: isa()?,
            ..defaults
        };
        params.validate()?;
        Ok(params)
    }
}

/// The fastest instruction set of this host, or the one that `RECOFLOW_ISA` names.
pub(crate) fn isa() -> Result<Isa> {
    let (all, Ok(name)) = (Isa::available(), std::env::var("RECOFLOW_ISA")) else { return Ok(Isa::default()) };
    let known = all.iter().map(|isa| isa.name()).collect::<Vec<_>>().join(", ");
    all.into_iter()
        .find(|isa| isa.name() == name)
        .ok_or(Error::Usage(format!("RECOFLOW_ISA must be one of {known} on this host")))
}

impl Settings {
    /// Reads `file`, or else the default file if there is one. Paths in a file are relative to it.
    pub fn load(file: Option<&Path>) -> Result<Settings> {
        let Some(file) = file.or(Some(Path::new(DEFAULT_FILE)).filter(|file| file.exists())) else {
            return Ok(Settings::default());
        };
        let text =
            std::fs::read_to_string(file).map_err(|e| Error::Usage(format!("cannot read {}: {e}", file.display())))?;
        let settings =
            Settings::parse(&text).map_err(|problem| Error::Usage(format!("{}, {problem}", file.display())))?;
        Ok(settings.relative_to(file.parent().unwrap_or(Path::new(""))))
    }

    pub(crate) fn relative_to(mut self, folder: &Path) -> Settings {
        self.dir = self.dir.map(|dir| folder.join(dir).components().collect());
        let sources = self.log.iter_mut().chain(&mut self.items).chain(&mut self.users);
        for path in sources
            .flat_map(Source::files_mut)
            .chain(&mut self.stream.archive)
            .filter(|path| matches!(path.as_str().into(), Location::Disk(_)))
        {
            *path = folder.join(&*path).display().to_string();
        }
        self
    }

    /// The error gives the line's number but not its text, which may hold a password.
    pub fn parse(text: &str) -> Result<Settings, String> {
        let sets_half_life = text
            .parse::<toml::Table>()
            .is_ok_and(|file| file.get("rating").is_some_and(|rating| rating.get("half_life").is_some()));
        toml::from_str(text).map(|settings| Settings { sets_half_life, ..settings }).map_err(|error| {
            let line =
                1 + text.bytes().take(error.span().map_or(0, |span| span.start)).filter(|&byte| byte == b'\n').count();
            let (message, mut quoted) = (error.message(), error.message().split('`').skip(1).step_by(2));
            let problem = match quoted.next().filter(|_| message.starts_with("unknown ")) {
                Some(typed) if message.starts_with("unknown field") => {
                    let (hint, known) = (suggestion(typed, quoted.clone()), quoted.collect::<Vec<_>>().join(", "));
                    format!("unknown setting `{typed}`{hint}; the settings here are {known}")
                }
                Some(typed) => format!("{message}{}", suggestion(typed, quoted)),
                None if message.contains("://") => "a URL is not expected here; see docs/settings.md".into(),
                None => message.to_owned(),
            };
            format!("line {line}: {problem}")
        })
    }

    pub fn dir(&self) -> &Path {
        self.dir.as_deref().unwrap_or(Path::new(DATA_FOLDER))
    }

    /// A table of ratings or pairs. A row of it that cannot be read is not noise, as a log line may be.
    pub(crate) fn table_at(&self, path: &str) -> Source {
        Source {
            paths: vec![path.to_owned()],
            max_malformed: self.table.max_malformed.or(Some(0.0)),
            ..self.table.clone()
        }
    }

    /// The log's sources. `paths` from the command line take the place of the one source's own.
    pub fn sources(&self, paths: &[String]) -> Result<Vec<Source>> {
        match (&self.log[..], paths) {
            ([], []) => Err(Error::Usage(format!("name a log, or set `paths` under [log] in {DEFAULT_FILE}"))),
            (sources, []) => Ok(sources.to_vec()),
            ([], paths) => Ok(vec![Source::at(paths)]),
            ([source], paths) => {
                Ok(vec![Source { paths: paths.to_vec(), database: None, query: None, ..source.clone() }])
            }
            _ => Err(Error::Usage(
                "the settings have several [[log]] sources, so a log on the command line is ambiguous".into(),
            )),
        }
    }
}

/// `[log]` or `[[log]]`. An untagged enum would hide which key is misspelt.
fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Source>, D::Error> {
    struct Sources;
    impl<'de> Visitor<'de> for Sources {
        type Value = Vec<Source>;

        fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.write_str("a [log] table, or several [[log]] tables")
        }
        fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
            Source::deserialize(MapAccessDeserializer::new(map)).map(|source| vec![source])
        }
        fn visit_seq<A: SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
            Vec::deserialize(SeqAccessDeserializer::new(list))
        }
    }
    deserializer.deserialize_any(Sources)
}

//! `demo`: the whole job on a small generated shop, in a folder and under a prefix of its own.

use serde::Serialize;

use crate::context::load_model;
use crate::generate::Shop;
use crate::inspect::Named;
use crate::report::Report;
use crate::{Context, Result, Settings};

const SETTINGS: &str = r#"dir = "."

[log]
paths = ["shop/events.csv"]

[items]
paths = ["shop/items.csv"]

[users]
paths = ["shop/users.csv"]

[store]
prefix = "recoflow-demo"
"#;

const SHOWN: usize = 6;

#[derive(Debug, Serialize)]
pub struct Demo {
    /// The settings file with which other commands work on the demo.
    pub config: String,
    pub customers: Vec<Customer>,
    #[serde(flatten)]
    pub report: Report,
}

#[derive(Debug, Serialize)]
pub struct Customer {
    pub user: String,
    pub profile: Option<recoflow_data::catalog::User>,
    /// Most liked first.
    pub history: Vec<Named>,
    pub recommended: Vec<Named>,
}

impl Context {
    /// Of this context's settings it takes only the folder, the threads and the store's URL.
    pub fn demo(&self) -> Result<Demo> {
        let (folder, config) = (self.in_dir("demo"), self.settings.dir().join("demo/recoflow.toml"));
        let generated = self
            .generate(&Shop { users: 5_000, items: 1_200, events: 300_000, ..Shop::default() }, &folder.join("shop"))?;
        folder.join("recoflow.toml").write(SETTINGS.as_bytes())?;
        let mut settings = Settings { threads: self.settings.threads, ..Settings::load(Some(&config))? };
        settings.store.url.clone_from(&self.settings.store.url);
        let demo = Context::new(settings, self.progress.clone())?;
        let mut report = demo.run(&[], None)?;
        report.stages.splice(..0, generated.stages);

        let (model, titles) = (demo.alone(|team| load_model(team, &demo.in_dir("model"), true))?, demo.titles()?);
        let (ratings, mut customers) = (&model.ratings, Vec::new());
        for (user, row) in ratings.matrix.iter().enumerate().filter(|(_, row)| (15..40).contains(&row.len())).take(3) {
            let mut history: Vec<(u32, f32)> = row.iter().collect();
            history.sort_by(|a, b| b.1.total_cmp(&a.1));
            let history =
                history.iter().take(SHOWN).map(|(item, _)| titles.name(ratings.items.get(*item as usize))).collect();
            let mut shown = demo.show(ratings.users.get(user))?;
            shown.items.truncate(SHOWN);
            customers.push(Customer { user: shown.user, profile: shown.profile, history, recommended: shown.items });
        }
        Ok(Demo { config: config.display().to_string(), customers, report })
    }
}

//! Telling someone that a run has gone wrong.

use std::time::Duration;

use recoflow_data::time;
use recoflow_publisher::{Run, wait};
use reqwest::{Client, Url, header, redirect};
use serde::Serialize;

use crate::{Context, Error, Result};

const LIMIT: Duration = Duration::from_secs(5);
const TRIES: u32 = 3;

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Alert {
    Failure,
    Refusal,
    StaleLog,
}

impl Context {
    /// No message repeats the URL, which is usually the secret.
    pub(super) fn webhook(&self) -> Result<Option<Url>> {
        let Some(setting) = &self.settings.schedule.webhook else { return Ok(None) };
        let named =
            |name| std::env::var(name).map_err(|_| Error::Usage(format!("`webhook` names ${name}, which is not set")));
        let url = Url::parse(&setting.strip_prefix('$').map_or(Ok(setting.clone()), named)?).ok();
        let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
        url.map(Some).ok_or(Error::Usage("`webhook` must be an http or https URL, or $NAME".into()))
    }

    /// A webhook that cannot be reached is noted, and fails nothing.
    pub(super) fn alert(&self, event: Alert, text: &str, run: Option<&Run>) {
        let Ok(Some(url)) = self.webhook() else { return };
        let (prefix, time) = (&self.settings.store.prefix, time::show(time::now()));
        // Chat services show `text`, and take angle brackets for mentions and links.
        let shown = format!("{prefix}: {}", text.replace('<', "‹").replace('>', "›"));
        let body = serde_json::json!({ "event": event, "text": shown, "prefix": prefix, "time": time, "run": run });
        if let Err(error) = wait(post(url, body.to_string())) {
            self.progress.note(format!("the webhook was not told: {}", error.without_url()));
        }
    }
}

async fn post(url: Url, body: String) -> reqwest::Result<()> {
    let (client, mut tries) = (Client::builder().timeout(LIMIT).redirect(redirect::Policy::none()).build()?, 1);
    loop {
        let request = client.post(url.clone()).header(header::CONTENT_TYPE, "application/json").body(body.clone());
        match request.send().await.and_then(reqwest::Response::error_for_status) {
            Err(_) if tries < TRIES => tokio::time::sleep(Duration::from_millis(250 << tries)).await,
            outcome => return outcome.map(drop),
        }
        tries += 1;
    }
}

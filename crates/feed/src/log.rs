//! Structured logs: one JSON object a line. They name operations, never users or keys.

use std::sync::Arc;

use serde_json::Value;

#[derive(Clone)]
pub struct Log(Arc<dyn Fn(&str) + Send + Sync>);

impl Log {
    pub fn new(write_line: impl Fn(&str) + Send + Sync + 'static) -> Log {
        Log(Arc::new(write_line))
    }

    pub fn info(&self, event: &str, fields: Value) {
        self.write("info", event, &fields);
    }

    pub fn error(&self, event: &str, fields: Value) {
        self.write("error", event, &fields);
    }

    fn write(&self, level: &str, event: &str, fields: &Value) {
        let time = recoflow_data::time::show(recoflow_data::time::now());
        let rest = fields.as_object().into_iter().flatten().map(|(name, value)| format!(r#","{name}":{value}"#));
        (self.0)(&format!(r#"{{"time":"{time}","level":"{level}","event":"{event}"{}}}"#, rest.collect::<String>()));
    }
}

//! A fresh folder in which to run the binary.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::time::{Duration, Instant};

use serde_json::Value;

pub const PLAIN: &str = "[rating]\nhalf_life = 'none'\ndamping = 'none'\n";

/// By user and item.
pub type Ratings = BTreeMap<(String, String), f64>;

pub fn ratings(entries: &[(&str, &str, f64)]) -> Ratings {
    entries.iter().map(|(user, item, rating)| ((user.to_string(), item.to_string()), *rating)).collect()
}

pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(90), "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub fn signal(pid: u32, name: &str) {
    assert!(Command::new("sh").args(["-c", &format!("kill -{name} {pid}")]).status().unwrap().success());
}

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub struct Shop {
    folder: tempfile::TempDir,
    pub env: Vec<(String, String)>,
}

impl Shop {
    pub fn new() -> Shop {
        Shop { folder: tempfile::tempdir().unwrap(), env: Vec::new() }
    }

    /// With `shop/events.csv`, and its ratings in `ratings.parquet`.
    pub fn generated(events: usize) -> Shop {
        let shop = Shop::new();
        shop.ok(&format!("generate --users {} --items {} --events {events} --out shop", events / 30, events / 100));
        shop.ok("rate shop/events.csv --out ratings.parquet");
        shop
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Shop {
        std::fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        std::fs::write(self.path(name), contents).unwrap();
        self
    }

    pub fn settings(&self, text: &str) -> &Shop {
        self.write("recoflow.toml", text)
    }

    pub fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.path(name)).unwrap()
    }

    /// A program that runs here, with nothing of the tester's own settings or keys.
    pub fn program(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        let own = std::env::vars().filter(|(name, _)| !name.starts_with("RECOFLOW_") && !name.starts_with("AWS_"));
        command.current_dir(self.folder.path()).env_clear().envs(own).envs(self.env.clone());
        command
    }

    /// The arguments are split at spaces.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.program(env!("CARGO_BIN_EXE_recoflow"));
        command.args(line.split(' ')).arg("--json");
        command
    }

    pub fn ok(&self, line: &str) -> Value {
        report(self.command(line).output().unwrap())
    }

    /// Asserts the exit code, and that the message has each of the `words`.
    pub fn fails(&self, line: &str, code: i32, words: &[&str]) -> String {
        refusal(self.command(line).output().unwrap(), code, words)
    }

    /// Runs a script of `tests/` with the Python that `scripts/test` has put on the path.
    pub fn python(&self, script: &str) {
        let mut python = self.program("python3");
        let output = python.arg(repository("tests").join(script)).arg(env!("CARGO_BIN_EXE_recoflow")).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn rows(&self, name: &str) -> Vec<Value> {
        self.read(name).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The ratings that `rate` makes with these arguments, and its account of the rows, which must add up.
    pub fn rate(&self, arguments: &str) -> (Ratings, Value) {
        let rows = self.ok(format!("rate --out out.jsonl {arguments}").trim_end())["rating"]["rows"].take();
        let dropped: u64 = rows["dropped"].as_object().unwrap().values().map(|count| count.as_u64().unwrap()).sum();
        assert_eq!(rows["read"], rows["used"].as_u64().unwrap() + dropped + rows["malformed"].as_u64().unwrap());
        let entry = |row: &Value| ((text(&row["user"]), text(&row["item"])), row["rating"].as_f64().unwrap());
        (self.rows("out.jsonl").iter().map(entry).collect(), rows)
    }

    /// The lists that a command makes, by their subject. `columns` name the subject and what is listed.
    pub fn lists(&self, line: &str, [subject, listed]: [&str; 2]) -> BTreeMap<String, Vec<String>> {
        self.ok(&format!("{line} --out lists.jsonl"));
        let mut lists = BTreeMap::<String, Vec<String>>::new();
        for row in self.rows("lists.jsonl") {
            let list = lists.entry(text(&row[subject])).or_default();
            list.push(text(&row[listed]));
            assert_eq!(row["rank"], list.len());
        }
        lists
    }

    /// Every user's best scores, to the last bit.
    pub fn fingerprint(&self, model: &str) -> String {
        self.ok(&format!("recommend {model} --top 5 --out fingerprint.csv"));
        self.read("fingerprint.csv")
    }

    pub fn has_drafts(&self) -> bool {
        std::fs::read_dir(self.folder.path())
            .unwrap()
            .any(|entry| entry.unwrap().file_name().to_string_lossy().contains("draft"))
    }
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

pub fn report(output: Output) -> Value {
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice(&output.stdout).unwrap()
}

pub fn refusal(output: Output, code: i32, words: &[&str]) -> String {
    let message = String::from_utf8_lossy(&output.stderr).into_owned();
    assert_eq!(output.status.code(), Some(code), "{message}");
    assert_eq!(message.lines().filter(|line| line.starts_with("error:")).count(), 1, "{message}");
    assert!(
        words.iter().all(|word| message.contains(word)) && !message.contains("panicked"),
        "{words:?} not in: {message}"
    );
    message
}

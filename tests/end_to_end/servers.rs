//! Real servers on loopback, on free ports, which stop when they are dropped.

use std::io::{BufRead, BufReader};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use crate::shop::{Shop, signal, wait_until};

pub const PASSWORD: &str = "hunter2hunter2";

pub struct Server {
    pub child: Child,
    pub port: u16,
    /// The signal that stops it at once.
    stop: &'static str,
    folder: Option<tempfile::TempDir>,
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

pub fn free_port() -> u16 {
    TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

fn run(command: &mut Command) -> bool {
    command.output().unwrap_or_else(|e| panic!("{command:?}: {e}; scripts/test installs it")).status.success()
}

impl Server {
    fn start(folder: tempfile::TempDir, stop: &'static str, command: impl FnOnce(u16) -> Command) -> Server {
        let port = free_port();
        let mut command = command(port);
        let child = command.current_dir(folder.path()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let child = child.unwrap_or_else(|e| panic!("{command:?}: {e}; scripts/test installs it"));
        let server = Server { child, port, stop, folder: Some(folder) };
        wait_until("the server listens", || TcpStream::connect(server.address()).is_ok());
        server
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn redis() -> Server {
        Server::redis_with("")
    }

    /// `settings` are lines of a `redis.conf`.
    pub fn redis_with(settings: &str) -> Server {
        Server::like_redis("redis-server", settings)
    }

    pub fn valkey() -> Server {
        Server::like_redis("valkey-server", "")
    }

    fn like_redis(program: &str, settings: &str) -> Server {
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("redis.conf");
        Server::start(folder, "KILL", |port| {
            let settings = settings.replace("{port}", &port.to_string());
            std::fs::write(&file, format!("bind 127.0.0.1\nport {port}\nsave \"\"\n{settings}")).unwrap();
            let mut command = Command::new(program);
            command.arg(file).args(settings.starts_with("sentinel").then_some("--sentinel"));
            command
        })
    }

    /// A Redis that still has all it acknowledged after [`Self::kill`] and [`Self::restart`].
    pub fn durable_redis() -> Server {
        Server::redis_with("appendonly yes\nappendfsync no")
    }

    pub fn kill(&mut self) {
        if self.child.try_wait().unwrap().is_none() {
            signal(self.child.id(), self.stop);
            self.child.wait().unwrap();
        }
    }

    /// Starts a Redis again, on the same port and in the same folder.
    pub fn restart(&mut self) {
        self.kill();
        let mut command = Command::new("redis-server");
        command.arg("redis.conf").current_dir(self.folder.as_ref().unwrap().path());
        self.child = command.stdout(Stdio::null()).spawn().unwrap();
        wait_until("Redis is back", || self.try_ask::<usize>("DBSIZE").is_ok());
    }

    pub fn redis_url(&self) -> String {
        format!("redis://{}", self.address())
    }

    /// Runs a Redis command, whose words are split at spaces.
    pub fn ask<T: redis::FromRedisValue>(&self, line: &str) -> T {
        self.try_ask(line).unwrap()
    }

    pub fn try_ask<T: redis::FromRedisValue>(&self, line: &str) -> redis::RedisResult<T> {
        let (name, arguments) = line.split_once(' ').unwrap_or((line, ""));
        let mut connection = redis::Client::open(self.redis_url())?.get_connection()?;
        redis::cmd(name).arg(Vec::from_iter(arguments.split_terminator(' '))).query(&mut connection)
    }

    /// MinIO with a bucket `shop`, and the variables that lead to it.
    pub fn s3() -> (Server, Vec<(String, String)>) {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(folder.path().join("data/shop")).unwrap();
        let server = Server::start(folder, "KILL", |port| {
            let mut command = Command::new("minio");
            command.args(["server", "data", "--certs-dir", "certs", "--address", &format!("127.0.0.1:{port}")]);
            command.envs([
                ("MINIO_ROOT_USER", "tester"),
                ("MINIO_ROOT_PASSWORD", PASSWORD),
                ("MINIO_BROWSER", "off"),
                ("MINIO_UPDATE", "off"),
            ]);
            command
        });
        let endpoint = format!("http://{}", server.address());
        let env =
            [("AWS_ENDPOINT_URL", &*endpoint), ("AWS_ACCESS_KEY_ID", "tester"), ("AWS_SECRET_ACCESS_KEY", PASSWORD)];
        (server, env.map(|(name, value)| (name.to_owned(), value.to_owned())).to_vec())
    }

    /// A server on which `sql` has run, and its URL.
    pub fn postgres(sql: &str) -> (Server, String) {
        let folder = tempfile::tempdir().unwrap();
        std::fs::set_permissions(folder.path(), std::fs::Permissions::from_mode(0o777)).unwrap();
        std::fs::write(folder.path().join("password"), PASSWORD).unwrap();
        let (path, owner) = (folder.path().to_owned(), folder.path().metadata().unwrap().uid());
        // PostgreSQL refuses to run as root.
        let program = |name: &str| {
            let mut command = Command::new(name);
            command.uid(if owner == 0 { 65_534 } else { owner }).current_dir(&path);
            command
        };
        assert!(run(program("initdb").args([
            "data",
            "-U",
            "shop",
            "--pwfile=password",
            "-A",
            "scram-sha-256",
            "-E",
            "UTF8",
            "--no-sync"
        ])));
        let server = Server::start(folder, "QUIT", |port| {
            let mut command = program("postgres");
            command.args(["-D", "data", "-h", "127.0.0.1", "-k", "", "-p", &port.to_string()]);
            command
        });
        let url = format!("postgres://shop:{PASSWORD}@{}/postgres", server.address());
        wait_until("PostgreSQL has the table", || run(Command::new("psql").args([&url, "-c", sql])));
        (server, url)
    }

    pub fn mysql(sql: &str) -> (Server, String) {
        let folder = tempfile::tempdir().unwrap();
        let (data, setup) = (format!("--datadir={}/data", folder.path().display()), folder.path().join("setup.sql"));
        let user = format!(
            "CREATE USER shop@'127.0.0.1' IDENTIFIED BY '{PASSWORD}'; GRANT ALL ON shop.* TO shop@'127.0.0.1';"
        );
        std::fs::write(&setup, format!("CREATE DATABASE shop; USE shop; {user} {sql}").replace("; ", ";\n")).unwrap();
        let as_root = Vec::from_iter((folder.path().metadata().unwrap().uid() == 0).then_some("--user=root"));
        assert!(run(Command::new("mariadb-install-db")
            .args(["--no-defaults", &data, "--skip-test-db"])
            .args(&as_root)));
        let server = Server::start(folder, "KILL", |port| {
            let mut command = Command::new("mariadbd");
            command
                .args(["--no-defaults", &data, "--bind-address=127.0.0.1", "--socket=socket", "--skip-name-resolve"])
                .args(as_root);
            command.args([format!("--port={port}"), format!("--init-file={}", setup.display())]);
            command
        });
        let url = format!("mysql://shop:{PASSWORD}@{}/shop", server.address());
        (server, url)
    }

    /// A recoflow worker in the shop's folder.
    pub fn worker(shop: &Shop, flags: &str) -> Server {
        let mut child = shop
            .command(format!("worker --listen 127.0.0.1:0 {flags}").trim_end())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut lines = BufReader::new(child.stderr.take().unwrap()).lines();
        let port = lines.next().unwrap().unwrap().split([':', ',']).nth(1).unwrap().parse().unwrap();
        std::thread::spawn(move || lines.map_while(Result::ok).for_each(|line| eprintln!("worker {port}: {line}")));
        Server { child, port, stop: "KILL", folder: None }
    }
}

/// A Redis Cluster of three primaries.
pub struct RedisCluster {
    pub nodes: Vec<Server>,
}

impl RedisCluster {
    pub fn start() -> RedisCluster {
        let buses = [(); 3].map(|()| free_port());
        let nodes = Vec::from(buses.map(|bus| Server::redis_with(&format!("cluster-enabled yes\ncluster-port {bus}"))));
        for (i, node) in nodes.iter().enumerate() {
            node.ask::<()>(&format!("CLUSTER ADDSLOTSRANGE {} {}", i * 16_384 / 3, (i + 1) * 16_384 / 3 - 1));
            node.ask::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", i + 1));
        }
        for (node, other) in [(0, 1), (0, 2), (1, 2)] {
            nodes[node].ask::<()>(&format!("CLUSTER MEET 127.0.0.1 {} {}", nodes[other].port, buses[other]));
        }
        let is_ready = |node: &Server| node.ask::<String>("CLUSTER INFO").contains("cluster_state:ok");
        wait_until("the cluster has formed", || nodes.iter().all(is_ready));
        RedisCluster { nodes }
    }

    pub fn url(&self) -> String {
        format!("redis://{}", Vec::from_iter(self.nodes.iter().map(Server::address)).join(","))
    }
}

/// A primary and its replica, and a sentinel that promotes the replica a second after the primary is lost.
pub struct Sentinel {
    pub primary: Server,
    pub replica: Server,
    pub sentinel: Server,
}

impl Sentinel {
    pub fn start() -> Sentinel {
        let primary = Server::redis_with("repl-diskless-sync-delay 0");
        let replica = Server::redis_with(&format!("replicaof 127.0.0.1 {}", primary.port));
        wait_until("the replica follows", || primary.ask::<String>("INFO replication").contains("state=online"));
        let sentinel = Server::redis_with(&format!(
            "sentinel monitor shop 127.0.0.1 {} 1\nsentinel down-after-milliseconds shop 1000\n\
             sentinel failover-timeout shop 2000",
            primary.port
        ));
        wait_until("the sentinel knows the replica", || {
            let replicas: Vec<std::collections::HashMap<String, String>> = sentinel.ask("SENTINEL replicas shop");
            replicas.iter().any(|replica| replica["master-link-status"] == "ok")
        });
        Sentinel { primary, replica, sentinel }
    }

    pub fn url(&self) -> String {
        format!("redis+sentinel://{}/shop", self.sentinel.address())
    }
}

//! A real nats-server for tests. A fixture that cannot start panics, so that no test skips.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    sync::OnceLock,
    thread::sleep,
    time::{Duration, Instant},
};

use tempfile::TempDir;

const START_TIMEOUT: Duration = Duration::from_secs(30);

/// Listens on a free port of loopback, and is killed when dropped.
pub struct NatsServer {
    folder: TempDir,
    has_jetstream: bool,
    port: Option<u16>,
    child: Option<Child>,
}

/// The server on PATH if it is 2.10 or later, else the one that `get-nats.sh` unpacks.
pub fn binary() -> &'static Path {
    static BINARY: OnceLock<PathBuf> = OnceLock::new();
    BINARY.get_or_init(|| {
        let script = Path::new(env!("CARGO_MANIFEST_DIR")).join("get-nats.sh");
        let output = Command::new(script).output().expect("cannot run get-nats.sh");
        assert!(
            output.status.success(),
            "get-nats.sh: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8_lossy(&output.stdout).trim().into()
    })
}

impl NatsServer {
    pub fn start() -> Self {
        Self::with_config("", false)
    }

    pub fn with_jetstream() -> Self {
        Self::with_config("", true)
    }

    /// `config` is the text of a server configuration; the client port and store are set here.
    pub fn with_config(config: &str, has_jetstream: bool) -> Self {
        let folder = tempfile::tempdir().expect("no temporary folder");
        // The server refuses an empty file.
        fs::write(folder.path().join("nats.conf"), format!("logtime: true\n{config}\n"))
            .expect("cannot write nats.conf");
        let mut server = Self { folder, has_jetstream, port: None, child: None };
        server.restart();
        server
    }

    pub fn address(&self) -> SocketAddr {
        ([127, 0, 0, 1], self.port.unwrap_or_default()).into()
    }

    pub fn url(&self) -> String {
        format!("nats://{}", self.address())
    }

    /// What the server has logged since it last started.
    pub fn log(&self) -> String {
        fs::read_to_string(self.folder.path().join("nats.log")).unwrap_or_default()
    }

    /// Kills the server.
    pub fn stop(&mut self) {
        if let Some(mut child) = self.child.take() {
            let _ = child.kill();
            let _ = child.wait();
        }
    }

    /// Starts it again with the same port and store, and returns once it is ready.
    pub fn restart(&mut self) {
        self.stop();
        let log =
            fs::File::create(self.folder.path().join("nats.log")).expect("cannot write nats.log");
        let port = self.port.map_or(-1, i32::from).to_string();
        let mut command = Command::new(binary());
        command.current_dir(self.folder.path()).args([
            "-c",
            "nats.conf",
            "-a",
            "127.0.0.1",
            "-p",
            &port,
        ]);
        if self.has_jetstream {
            command.arg("-js").arg("-sd").arg(self.folder.path());
        }
        self.child = Some(
            command.stdout(Stdio::null()).stderr(log).spawn().expect("cannot run nats-server"),
        );
        let began = Instant::now();
        while !self.log().contains("Server is ready") {
            let is_running =
                self.child.as_mut().is_some_and(|child| matches!(child.try_wait(), Ok(None)));
            assert!(
                is_running && began.elapsed() < START_TIMEOUT,
                "nats-server did not start:\n{}",
                self.log()
            );
            sleep(Duration::from_millis(10));
        }
        let port_in =
            |line: &str| line.split_once("client connections on 127.0.0.1:")?.1.trim().parse().ok();
        self.port = Some(self.log().lines().find_map(port_in).expect("nats-server named no port"));
    }

    /// Freezes the server with SIGSTOP: its connections stay open, and nothing moves.
    pub fn pause(&self) {
        self.signal("STOP");
    }

    pub fn resume(&self) {
        self.signal("CONT");
    }

    fn signal(&self, name: &str) {
        let pid = self.child.as_ref().expect("nats-server is not running").id();
        let status = Command::new("sh").args(["-c", &format!("kill -{name} {pid}")]).status();
        assert!(status.is_ok_and(|status| status.success()), "cannot signal nats-server");
    }
}

impl Drop for NatsServer {
    fn drop(&mut self) {
        self.stop();
    }
}

//! The whole role, while its files are slow to open.

use std::{io::Write, sync::Arc};

use common::{bus::Bus, config::Config};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    sync::watch,
};
use tokio_util::sync::CancellationToken;

async fn get(config: &Config, path: &str) -> String {
    let mut stream = loop {
        match TcpStream::connect(config.coordinator.listen).await {
            Ok(stream) => break stream,
            Err(_) => tokio::task::yield_now().await,
        }
    };
    let request = format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    answer
}

/// The runtime has one thread, so that reading a file on it would stop all answers.
#[tokio::test]
async fn the_api_answers_and_says_so_while_a_state_file_is_being_read() {
    let folder = tempfile::tempdir().unwrap();
    let mut config = Config { state_dir: folder.path().to_owned(), ..Config::default() };
    config.coordinator.listen =
        std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    // Reading a pipe lasts until it has been written and closed.
    let pipe = folder.path().join("coordinator/tuning.json");
    std::fs::create_dir(folder.path().join("coordinator")).unwrap();
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let (release, released) = std::sync::mpsc::channel::<()>();
    std::thread::spawn(move || {
        let mut pipe = std::fs::File::options().write(true).open(pipe).unwrap();
        // The limit turns a hang into a failure.
        let _ = released.recv_timeout(std::time::Duration::from_secs(120));
        pipe.write_all(br#"{"version": 2, "state": {}}"#).unwrap();
    });

    let (bus, shutdown) = (Bus::open(&config.bus, "test").await.unwrap(), CancellationToken::new());
    let (_, live) = watch::channel(Arc::new(config.clone()));
    let mut role = tokio::spawn(crate::run(live, bus, shutdown.clone()));
    let asking = async {
        for path in ["/healthz", "/", "/api/v1/services", "/api/v1/nodes"] {
            assert!(get(&config, path).await.contains(" 200 OK"), "{path}");
        }
        let system = get(&config, "/api/v1/system").await;
        assert!(
            system.contains("still opening its files") && system.contains(r#""starting":true"#)
        );
        assert!(get(&config, "/api/v1/services/edge/api").await.contains(" 503 "));
        drop(release);
        while get(&config, "/api/v1/system").await.contains("still opening its files") {}
    };
    tokio::select! {
        () = asking => shutdown.cancel(),
        ended = &mut role => panic!("{ended:?}"),
    }
    role.await.unwrap().unwrap();
}

//! What the chart's own containers run, since the image has no shell.

use std::{env, fs, path::PathBuf};

use anyhow::Context;

#[derive(clap::Subcommand)]
pub(crate) enum ChartStep {
    /// Make a Secret with a random value under one key, unless it exists
    #[command(hide = true)]
    CreateSecret { name: String, key: String },
    /// Write the login in SIMUSCALE_BUS__USER and SIMUSCALE_BUS__PASSWORD for a NATS server to include
    #[command(hide = true)]
    WriteNatsLogin { file: PathBuf },
}

impl ChartStep {
    pub(super) fn run(self) -> anyhow::Result<()> {
        match self {
            Self::CreateSecret { name, key } => tokio::runtime::Builder::new_current_thread()
                .enable_all()
                .build()?
                .block_on(autoscaler::create_secret(&name, &key)),
            Self::WriteNatsLogin { file } => {
                let read = |name| env::var(name).with_context(|| format!("the Secret's {name}"));
                let user = quoted(&read("SIMUSCALE_BUS__USER")?);
                let password = quoted(&read("SIMUSCALE_BUS__PASSWORD")?);
                fs::write(&file, format!("user: {user}\npassword: {password}\n"))
                    .with_context(|| format!("cannot write {}", file.display()))
            }
        }
    }
}

/// NATS parses a variable's value as configuration, so text must reach it in a file, escaped.
fn quoted(text: &str) -> String {
    let escaped: String = text.bytes().map(|byte| format!("\\x{byte:02x}")).collect();
    format!("\"{escaped}\"")
}

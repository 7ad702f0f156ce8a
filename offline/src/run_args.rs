//! The flags that every command with a simulated result has.

#[derive(clap::Args)]
pub(crate) struct RunArgs {
    /// The same seed gives the same result
    #[arg(long, default_value = "1")]
    pub(crate) seed: u64,
    /// Print one JSON document
    #[arg(long)]
    pub(crate) json: bool,
}

//! The platforms that this autoscaler can scale on.

mod fleet;
mod heat;
#[cfg(feature = "kubernetes")]
pub(crate) mod kubernetes;

use common::config::Config;

use crate::platform::Platform;

/// The platforms that `config` turns on. A `[[service]]` goes to the first that claims it, so the
/// fleet, which claims all, comes last.
pub(crate) async fn open(config: &Config) -> anyhow::Result<Vec<Box<dyn Platform>>> {
    anyhow::ensure!(
        cfg!(feature = "kubernetes") || config.kubernetes.is_none(),
        "[kubernetes]: this build leaves Kubernetes out; build it with the default features"
    );
    let platforms = [
        #[cfg(feature = "kubernetes")]
        kubernetes::open(config).await?,
        heat::open(),
        fleet::open(),
    ];
    Ok(platforms.into_iter().flatten().collect())
}

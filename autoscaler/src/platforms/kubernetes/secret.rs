//! The chart's random secrets. They are made in the cluster, so that the chart renders the same twice.

use std::{fs::File, io::Read};

use anyhow::Context;
use kube::{
    Client,
    api::{DynamicObject, PostParams},
};
use serde_json::json;

use super::client;

const RANDOM_BYTES: usize = 24;

/// Makes a Secret in the caller's namespace, with a random value under `key`. One that exists is kept.
pub async fn create_secret(name: &str, key: &str) -> anyhow::Result<()> {
    let mut random = [0; RANDOM_BYTES];
    File::open("/dev/urandom")?.read_exact(&mut random)?;
    let value: String = random.iter().map(|byte| format!("{byte:02x}")).collect();
    let resource = client::api_resource("", "v1", "Secret");
    let secret = DynamicObject::new(name, &resource).data(json!({"stringData": {key: value}}));
    let client = Client::try_default().await.context("no way to reach a cluster")?;
    let secrets = client::api(&client, Some(client.default_namespace()), &resource);
    match secrets.create(&PostParams::default(), &secret).await {
        Ok(_) => Ok(()),
        Err(kube::Error::Api(status)) if status.reason == "AlreadyExists" => Ok(()),
        Err(error) => Err(client::plain(error).context(format!("cannot make the Secret {name}"))),
    }
}

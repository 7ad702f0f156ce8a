//! How to log in to a cloud, from `clouds.yaml` or the `OS_` variables.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, ensure};
use serde::Deserialize;
use serde_json::{Value, json};

const MAX_FILE_BYTES: u64 = 4 << 20;

/// Settings by their key in `clouds.yaml`, which is also their variable's name after `OS_`.
/// It holds secrets, so it is not `Debug`.
pub(super) struct Cloud(BTreeMap<String, String>);

#[derive(Deserialize)]
struct CloudsFile {
    clouds: BTreeMap<String, CloudEntry>,
}

#[derive(Deserialize)]
struct CloudEntry {
    #[serde(default)]
    auth: BTreeMap<String, Option<String>>,
    region_name: Option<String>,
    interface: Option<String>,
    cacert: Option<String>,
}

impl Cloud {
    pub(super) fn find(name: Option<&str>) -> anyhow::Result<Self> {
        let variables = std::env::vars_os().filter_map(|(key, value)| {
            Some((key.to_str()?.strip_prefix("OS_")?.to_lowercase(), value.into_string().ok()?))
        });
        let variables = Self(variables.collect());
        let Some(name) = name.or(variables.get("cloud")) else { return Ok(variables) };
        let locate = |variable: &str, file: &str| {
            let home = std::env::home_dir().unwrap_or_default().join(".config/openstack");
            let usual =
                [Path::new("."), &home, Path::new("/etc/openstack")].map(|it| it.join(file));
            variables.get(variable).map(PathBuf::from).or(usual.into_iter().find(|it| it.exists()))
        };
        let clouds = locate("client_config_file", "clouds.yaml").context(
            "no clouds.yaml here, in ~/.config/openstack or in /etc/openstack; set OS_CLIENT_CONFIG_FILE",
        )?;
        let mut cloud = Self(BTreeMap::new());
        for path in
            [Some(clouds.clone()), locate("client_secure_file", "secure.yaml")].iter().flatten()
        {
            let mut read = || {
                ensure!(path.metadata()?.len() <= MAX_FILE_BYTES, "larger than the limit of 4 MiB");
                cloud.take_from(&std::fs::read_to_string(path)?, name)
            };
            read().with_context(|| path.display().to_string())?;
        }
        ensure!(!cloud.0.is_empty(), "{} has no cloud named {name}", clouds.display());
        Ok(cloud)
    }

    fn take_from(&mut self, text: &str, name: &str) -> anyhow::Result<()> {
        // The parser's own message quotes the file, which holds passwords.
        let mut file: CloudsFile = serde_saphyr::from_str(text).map_err(|error| {
            let line = error.location().map_or(1, |location| location.line());
            anyhow!("line {line}: not YAML of the form clouds: {{NAME: {{auth: {{KEY: TEXT}}}}}}")
        })?;
        if let Some(CloudEntry { auth, region_name, interface, cacert }) = file.clouds.remove(name)
        {
            let others =
                [("region_name", region_name), ("interface", interface), ("cacert", cacert)];
            let all = auth.into_iter().chain(others.map(|(key, value)| (key.to_owned(), value)));
            self.0.extend(all.filter_map(|(key, value)| Some((key, value?))));
        }
        Ok(())
    }

    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    fn require(&self, key: &str) -> anyhow::Result<&str> {
        self.get(key).with_context(|| {
            format!("the login lacks {key}; set it in clouds.yaml, or as OS_{}", key.to_uppercase())
        })
    }

    pub(super) fn tokens_url(&self) -> anyhow::Result<String> {
        let url = self.require("auth_url")?.trim_end_matches('/').trim_end_matches("/v3");
        Ok(format!("{url}/v3/auth/tokens"))
    }

    /// The body of Keystone's `POST /v3/auth/tokens`.
    pub(super) fn login(&self) -> anyhow::Result<Value> {
        let Some(secret) = self.get("application_credential_secret") else {
            let mut user = self.identify("user", "username")?;
            user["password"] = self.require("password")?.into();
            return Ok(json!({"auth": {
                "identity": {"methods": ["password"], "password": {"user": user}},
                "scope": {"project": self.identify("project", "project_name")?},
            }}));
        };
        // An application credential carries its project, and Keystone refuses a scope beside it.
        let mut credential = match self.get("application_credential_name") {
            Some(name) => json!({"name": name, "user": self.identify("user", "username")?}),
            None => json!({"id": self.require("application_credential_id")?}),
        };
        credential["secret"] = secret.into();
        let methods = ["application_credential"];
        Ok(
            json!({"auth": {"identity": {"methods": methods, "application_credential": credential}}}),
        )
    }

    /// A user or a project: by its id, or by its name within a domain.
    fn identify(&self, kind: &str, name_key: &str) -> anyhow::Result<Value> {
        if let Some(id) = self.get(&format!("{kind}_id")) {
            return Ok(json!({"id": id}));
        }
        let domain = |by: &str| {
            let value =
                self.get(&format!("{kind}_domain_{by}")).or(self.get(&format!("domain_{by}")));
            value.map(|value| json!({by: value}))
        };
        let domain = domain("id").or(domain("name")).unwrap_or(json!({"id": "default"}));
        Ok(json!({"name": self.require(name_key)?, "domain": domain}))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cloud(files: &[&str]) -> anyhow::Result<Cloud> {
        let mut cloud = Cloud(BTreeMap::new());
        files.iter().try_for_each(|text| cloud.take_from(text, "a"))?;
        Ok(cloud)
    }

    #[test]
    fn secure_yaml_adds_a_password_that_stays_text() {
        let clouds = "\u{feff}clouds:\r\n  a:\r\n    identity_api_version: 3\r\n    auth: {auth_url: 'https://k/v3/', username: no, user_domain_name: Lab, project_id: 1e3}\r\n";
        let cloud = cloud(&[clouds, "clouds: {a: {auth: {password: 0123}}}"]).unwrap();
        assert_eq!(cloud.tokens_url().unwrap(), "https://k/v3/auth/tokens");
        let login = &cloud.login().unwrap()["auth"];
        assert_eq!(
            login["identity"]["password"]["user"],
            json!({"name": "no", "domain": {"name": "Lab"}, "password": "0123"})
        );
        assert_eq!(login["scope"], json!({"project": {"id": "1e3"}}));
    }

    #[test]
    fn a_refusal_names_the_place_and_no_secret() {
        let broken = cloud(&["clouds:\n  a:\n    auth: {password: [hunter2]}"]).err().unwrap();
        assert!(broken.to_string().starts_with("line 3:"), "{broken}");
        assert!(!format!("{broken:#}").contains("hunter2"));
        let lacking = cloud(&["clouds: {a: {auth: {username: u}}}"]).unwrap().login().unwrap_err();
        assert!(lacking.to_string().contains("OS_PASSWORD"), "{lacking}");
    }
}

//! Reading and resizing a stack's group, among updates that take minutes.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use common::config::HeatConfig;
use control::Target;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    members::{MemberCensus, Resource},
    session::HeatSession,
};
use crate::actuator::WritePermit;

/// Without its convergence engine, Heat answers an update before the stack shows it.
const UPDATE_SHOWS_WITHIN: Duration = Duration::from_secs(5);

pub(super) struct Stack {
    config: HeatConfig,
    session: HeatSession,
    /// `stacks/NAME/ID`. Looked up anew after an error, since the stack may have been made again.
    path: Option<String>,
    census: MemberCensus,
    last_read: Option<StackState>,
    /// Our update, until it has ended or another has replaced it.
    update: Option<Update>,
}

#[derive(Clone, Copy)]
struct StackState {
    parameter: u32,
    is_busy: bool,
}

#[derive(Clone, Copy)]
struct Update {
    from: u32,
    to: u32,
    sent: Instant,
}

#[derive(Deserialize)]
struct StackSummary {
    id: String,
    stack_name: String,
    stack_status: String,
    #[serde(default)]
    parameters: BTreeMap<String, Value>,
}

#[derive(Deserialize)]
struct Stacks {
    stacks: Vec<StackSummary>,
}

#[derive(Deserialize)]
struct Shown {
    stack: StackSummary,
}

#[derive(Deserialize)]
struct ResourceList {
    resources: Vec<Resource>,
}

impl Stack {
    pub(super) fn new(config: HeatConfig) -> Self {
        let (session, census) = (HeatSession::new(config.cloud.clone()), MemberCensus::default());
        Self { config, session, path: None, census, last_read: None, update: None }
    }

    pub(super) fn read(&mut self) -> anyhow::Result<Target> {
        let (path, state) = self.read_state()?;
        let ResourceList { resources } =
            self.session.get(&format!("{path}/resources"), ("nested_depth", "1"))?;
        let HeatConfig { stack, group, .. } = &self.config;
        ensure!(
            resources.iter().any(|it| it.resource_name == *group && it.parent_resource.is_none()),
            "heat.group: the stack {stack} has no resource {group}"
        );
        let members = resources.iter().filter(|it| it.parent_resource.as_ref() == Some(group));
        let mut target = self.census.count(members);

        self.update.take_if(|update| {
            let is_ours = [update.from, update.to].contains(&state.parameter);
            !is_ours || (!state.is_busy && update.sent.elapsed() > UPDATE_SHOWS_WITHIN)
        });
        let desired = match self.update {
            Some(update) => update.to,
            // Heat ignores a 0, but the person who set it means us to stop.
            None if state.is_busy || state.parameter == 0 => state.parameter,
            // A scaling policy's signal resizes the group and leaves the parameter.
            None => target.counts.alive(),
        };
        // Members that Heat has yet to list are on their way too.
        target.counts.starting += desired.saturating_sub(target.counts.alive());
        self.last_read = Some(state);
        Ok(Target { desired: Some(desired), ..target })
    }

    /// False if the stack has changed since it was read, an update must end first, or the permit has lapsed.
    pub(super) fn resize(&mut self, to: u32, permit: &WritePermit) -> anyhow::Result<bool> {
        let (path, state) = self.read_state()?;
        let is_unchanged = self.last_read.is_some_and(|last| last.parameter == state.parameter);
        // A new update cancels the running one. That is right only for our own, and only to grow.
        let may_start = !state.is_busy || self.update.is_some_and(|update| to > update.to);
        let body = json!({"parameters": {&self.config.parameter: to}});
        let is_sent = is_unchanged && may_start && self.session.patch(&path, &body, permit)?;
        if is_sent {
            self.update = Some(Update { from: state.parameter, to, sent: Instant::now() });
        }
        Ok(is_sent)
    }

    fn read_state(&mut self) -> anyhow::Result<(String, StackState)> {
        let path = match self.path.take() {
            Some(path) => path,
            None => self.find()?,
        };
        let Shown { stack } = self.session.get(&path, ("resolve_outputs", "false"))?;
        let (name, key) = (&self.config.stack, &self.config.parameter);
        ensure!(
            !stack.stack_status.starts_with("DELETE"),
            "the stack {name} is {}",
            stack.stack_status
        );
        let value = stack.parameters.get(key);
        let value = value
            .with_context(|| format!("heat.parameter: the stack {name} has no parameter {key}"))?;
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        let parameter =
            text.parse().ok().with_context(|| format!("heat.parameter: {key} is not a count"))?;
        self.path = Some(path.clone());
        Ok((path, StackState { parameter, is_busy: stack.stack_status.ends_with("IN_PROGRESS") }))
    }

    fn find(&mut self) -> anyhow::Result<String> {
        let name = &self.config.stack;
        let Stacks { stacks } = self.session.get("stacks", ("name", name))?;
        let stack = stacks.into_iter().find(|stack| stack.stack_name == *name);
        let stack =
            stack.with_context(|| format!("heat.stack: the project has no stack {name}"))?;
        Ok(format!("stacks/{name}/{}", stack.id))
    }
}

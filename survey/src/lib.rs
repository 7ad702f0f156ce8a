//! `simuscale survey`: what each service of a cluster ran, and what it needed, from Prometheus alone.

mod advice;
mod args;
mod cluster;
mod estimate;
mod export;
mod finding;
mod histogram;
mod history;
mod model;
mod objectives;
mod report;
mod text;
mod verdict;

use anyhow::ensure;
use prometheus::Convention;
use rayon::prelude::*;

pub use args::SurveyArgs;
use cluster::{ClusterReader, Discovered};
use finding::{Finding, LeftOut, Survey};
use history::ServiceHistory;
use objectives::Wishes;

impl SurveyArgs {
    pub fn run(&self) -> anyhow::Result<()> {
        for input in self.objectives.iter().map(AsRef::as_ref).chain(self.conventions.as_deref()) {
            output::ensure_distinct(input, self.report.as_deref())?;
        }
        let survey = survey(self)?;
        output::print_result(self.json, &survey, &text::describe(&survey))?;
        if let Some(path) = &self.report {
            output::write_file(path, &report::page(&survey))?;
        }
        ensure!(!survey.services.is_empty(), "every service is left out, for the reasons given");
        Ok(())
    }
}

fn survey(args: &SurveyArgs) -> anyhow::Result<Survey> {
    let (wishes, conventions) =
        (Wishes::new(args)?, Convention::table(args.conventions.as_deref())?);
    let reader = ClusterReader::new(args)?;
    let (discovered, mut left_out) = cluster::discover(&reader, &conventions)?;
    if let Some(reason) = reader.take_partial().filter(|_| !args.allow_partial) {
        anyhow::bail!("{} answered in part: {reason}. {PARTIAL_REMEDY}", reader.address());
    }

    // One thread at a time takes the next history, so the server has one query to answer.
    let progress = output::progress("Surveying", discovered.len() as u64);
    let histories = discovered.iter().map(|found| (found, read(&reader, found, args)));
    let assess = |(found, history): (&Discovered<'_>, anyhow::Result<ServiceHistory>)| {
        let (workload, service) = (&found.workload, found.workload.path());
        let assessed = history.and_then(|history| {
            let finding = advice::assess(workload, &history, wishes.of(&service), args)?;
            if let Some(folder) = &args.out {
                export::write(folder, &finding, &history, &args.labels)?;
            }
            Ok(finding)
        });
        progress.inc(1);
        assessed.map_err(|error| LeftOut { service, reason: format!("{error:#}") })
    };
    let mut services: Vec<Finding> = Vec::new();
    for assessed in histories.par_bridge().map(assess).collect::<Vec<_>>() {
        match assessed {
            Ok(finding) => services.push(finding),
            Err(left) => left_out.push(left),
        }
    }

    for service in wishes.listed.keys().filter(|service| reader.covers(service)) {
        if services.iter().all(|it| it.path() != *service)
            && left_out.iter().all(|it| it.service != *service)
        {
            let reason = "It has an objective, but no Deployment or StatefulSet has that name.";
            left_out.push(LeftOut { service: output::printable(service), reason: reason.into() });
        }
    }
    services.sort_by_key(Finding::path);
    left_out.sort();
    Ok(Survey::new(reader.address(), services, left_out))
}

const PARTIAL_REMEDY: &str = "Try again later, or give --allow-partial";

fn read(
    reader: &ClusterReader,
    found: &Discovered<'_>,
    args: &SurveyArgs,
) -> anyhow::Result<ServiceHistory> {
    let (history, partial) = (reader.history(found), reader.take_partial());
    if let Some(reason) = partial.as_ref().filter(|_| !args.allow_partial) {
        anyhow::bail!("The server answered in part: {reason}. {PARTIAL_REMEDY}.");
    }
    Ok(ServiceHistory { is_partial: partial.is_some(), ..history? })
}

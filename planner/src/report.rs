//! A plan as text, with usage bars.

use std::collections::BTreeSet;
use std::fmt;

use output::printable;

use crate::diagnosis::{shortfalls, unplaced};
use crate::plan::Plan;
use crate::quantity::{show_cpu, show_memory};
use crate::solve::{PlanStatus, SolverKind};

const BAR_CELLS: u64 = 20;

/// The whole plan, node by node.
pub(crate) struct PlanReport<'a>(pub &'a Plan);

/// What the reader must know besides the placement: gaps in the input, and what does not fit.
pub(crate) struct Caveats<'a>(pub &'a Plan);

impl fmt::Display for PlanReport<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let plan = self.0;
        let width = plan.nodes.iter().map(|node| node.name.chars().count()).max().unwrap_or(0);
        for (index, node) in plan.nodes.iter().enumerate() {
            let (used, offered) = (plan.usage(index), node.capacity);
            let cpu = bar(used.cpu_millicores, offered.cpu_millicores, show_cpu);
            let memory = bar(used.memory_bytes, offered.memory_bytes, show_memory);
            let line = format!("{:width$}  cpu {cpu:40} memory {memory}", node.name);
            writeln!(out, "{}", printable(&line))?;
            let residents =
                plan.app.workloads.iter().enumerate().filter_map(|(group, workload)| {
                    match (
                        plan.layout.count(group, index),
                        plan.problem.daemons.count(group, index),
                    ) {
                        (0, 0) => None,
                        (0, _) => Some(format!("{} (per node)", workload.name)),
                        (1, _) => Some(workload.name.clone()),
                        (count, _) => Some(format!("{} x{count}", workload.name)),
                    }
                });
            for line in residents.collect::<Vec<_>>().chunks(5) {
                writeln!(out, "{:width$}    {}", "", printable(&line.join(", ")))?;
            }
        }
        let asked = plan.totals(|workload| !workload.is_daemon);
        writeln!(
            out,
            "\n{} pods ask for {} CPU and {} memory.\n{}",
            asked.pods,
            show_cpu(asked.request.cpu_millicores),
            show_memory(asked.request.memory_bytes),
            summary(plan)
        )?;
        Caveats(plan).fmt(out)
    }
}

impl fmt::Display for Caveats<'_> {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let plan = self.0;
        let missing = ["cpu", "memory"].into_iter().filter_map(|resource| {
            let gaps = plan.app.missing.iter().filter(|gap| gap.resource == resource);
            let names =
                Vec::from_iter(gaps.map(|gap| gap.workload.as_str()).collect::<BTreeSet<_>>());
            (!names.is_empty()).then(|| format!("{resource}: {}", names.join(", ")))
        });
        let title = "Figures missing (planned as --default-cpu and --default-memory, else 0)";
        section(out, title, missing.collect())?;
        section(out, "Not modelled", plan.not_modelled.clone())?;
        let unplaced = unplaced(plan).into_iter().map(|each| {
            format!("{} x{}: {}. Needs {}.", each.workload, each.replicas, each.reason, each.needs)
        });
        section(out, "Not placed", unplaced.collect())?;
        section(out, "Any plan needs", shortfalls(plan))?;
        match (plan.status, plan.solver) {
            (PlanStatus::Unknown, SolverKind::Exact) => {
                writeln!(out, "\nA plan may still exist: try a longer --time-limit.")
            }
            (PlanStatus::Unknown, _) => {
                writeln!(out, "\nA plan may still exist: try --solver exact.")
            }
            _ => Ok(()),
        }
    }
}

pub(crate) fn summary(plan: &Plan) -> String {
    let cost = plan.cost().map(|cost| format!(", cost {cost}")).unwrap_or_default();
    format!(
        "{}: {} of {} nodes used{cost} ({}, {}, {:.2} s)",
        plan.status.name(),
        plan.layout.nodes_used(),
        plan.nodes.len(),
        plan.solver,
        plan.objective,
        plan.seconds
    )
}

fn section(out: &mut fmt::Formatter, title: &str, lines: Vec<String>) -> fmt::Result {
    if !lines.is_empty() {
        writeln!(out, "\n{title}:")?;
    }
    lines.iter().try_for_each(|line| writeln!(out, "  {}", printable(line)))
}

fn bar(used: u64, offered: u64, show: fn(u64) -> String) -> String {
    let filled = (used * BAR_CELLS).div_ceil(offered.max(1));
    let cells: String = (0..BAR_CELLS).map(|cell| if cell < filled { '█' } else { '░' }).collect();
    format!("{cells} {}/{}", show(used), show(offered))
}

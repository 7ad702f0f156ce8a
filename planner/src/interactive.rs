//! The menus of a planning run on a terminal.

use std::fmt::Display;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use inquire::{Confirm, CustomUserError, InquireError, Select, Text};

use crate::export::{self, Format};
use crate::model::{CpuAndMemory, PlanNode};
use crate::plan::Plan;
use crate::quantity::{self, show_cpu, show_memory};
use crate::report::{PlanReport, summary};
use crate::session::PlanSession;
use crate::solve::SolverKind;

#[derive(Clone, Copy)]
enum Action {
    Export,
    Compare,
    ChangeSolver,
    ChangeObjective,
    Prefer,
    AddNode,
    ChangeNode,
    RemoveNode,
    Quit,
}

const MENU: [(&str, Action); 9] = [
    ("Export the plan", Action::Export),
    ("Compare solvers", Action::Compare),
    ("Change the solver", Action::ChangeSolver),
    ("Change the objective", Action::ChangeObjective),
    ("Set preferences", Action::Prefer),
    ("Add a node", Action::AddNode),
    ("Change a node or its labels", Action::ChangeNode),
    ("Remove a node", Action::RemoveNode),
    ("Quit", Action::Quit),
];

/// Asks for a path until `load` takes it.
pub(crate) fn ask_source<T>(question: &str, load: impl Fn(&str) -> Result<T>) -> Result<T> {
    loop {
        let answer = Text::new(question).with_autocomplete(complete_path).prompt()?;
        match load(answer.trim()) {
            Ok(loaded) => return Ok(loaded),
            Err(error) => eprintln!("{error:#}"),
        }
    }
}

pub(crate) fn choose<T: ValueEnum + Display>(question: &str) -> Result<T> {
    Ok(Select::new(question, T::value_variants().to_vec()).with_page_size(MENU.len()).prompt()?)
}

/// Shows plans and takes changes until the user quits. Returns the plan for the last inputs.
pub(crate) fn explore(session: &mut PlanSession) -> Result<Option<Plan>> {
    let mut plan = solve_and_show(session);
    loop {
        let menu = Select::new("Next:", MENU.map(|(label, _)| label).to_vec());
        let action = match menu.with_page_size(MENU.len()).raw_prompt() {
            Ok(choice) => MENU[choice.index].1,
            Err(InquireError::OperationCanceled | InquireError::OperationInterrupted) => {
                Action::Quit
            }
            Err(error) => return Err(error.into()),
        };
        let done = match action {
            Action::Quit => return Ok(plan),
            Action::Export => ask_export(plan.as_ref()),
            Action::Compare => compare(session),
            Action::ChangeSolver => choose("Solver:").map(|solver| session.solver = solver),
            Action::ChangeObjective => choose("Objective:").map(|goal| session.objective = goal),
            Action::Prefer => ask_preferences(session),
            Action::AddNode => add_node(&mut session.inventory.nodes),
            Action::ChangeNode => change_node(&mut session.inventory.nodes),
            Action::RemoveNode => remove_node(&mut session.inventory.nodes),
        };
        match done {
            Ok(()) if matches!(action, Action::Export | Action::Compare) => {}
            Ok(()) => plan = solve_and_show(session),
            Err(error) => eprintln!("{error:#}"),
        }
    }
}

fn solve_and_show(session: &PlanSession) -> Option<Plan> {
    let plan = session.solve(session.solver).inspect_err(|error| eprintln!("{error:#}")).ok()?;
    eprintln!("\n{}", PlanReport(&plan));
    Some(plan)
}

fn compare(session: &PlanSession) -> Result<()> {
    let plans = SolverKind::value_variants().iter().map(|&solver| session.solve(solver));
    for plan in plans.collect::<Result<Vec<_>>>()? {
        eprintln!("{}", summary(&plan));
    }
    Ok(())
}

fn ask_export(plan: Option<&Plan>) -> Result<()> {
    let plan = plan.context("there is no plan to export")?;
    let answer = Text::new("File (.yaml manifests, .json, .toml scenario):")
        .with_default("plan.yaml")
        .prompt()?;
    let path = Path::new(answer.trim());
    if !path.exists() || Confirm::new("Overwrite it?").with_default(false).prompt()? {
        export::write(plan, Format::of_file(path), path)?;
        eprintln!("Wrote {}", path.display());
    }
    Ok(())
}

fn ask_preferences(session: &mut PlanSession) -> Result<()> {
    let answer = edit("Labels to fill first, such as tier=edge:", &session.preferences.join(", "))?;
    session.preferences = items(&answer).map(String::from).collect();
    Ok(())
}

fn add_node(nodes: &mut Vec<PlanNode>) -> Result<()> {
    let name = Text::new("Name:").prompt()?.trim().to_owned();
    let is_new = !name.is_empty() && nodes.iter().all(|node| node.name != name);
    ensure!(is_new, "a node needs a name of its own");
    let capacity = nodes.last().map(|node| node.capacity).unwrap_or_default();
    nodes.push(ask_node(PlanNode { name, capacity, ..PlanNode::default() })?);
    Ok(())
}

fn change_node(nodes: &mut [PlanNode]) -> Result<()> {
    let index = pick_node(nodes)?;
    nodes[index] = ask_node(nodes[index].clone())?;
    Ok(())
}

fn remove_node(nodes: &mut Vec<PlanNode>) -> Result<()> {
    ensure!(nodes.len() > 1, "the last node cannot be removed");
    nodes.remove(pick_node(nodes)?);
    Ok(())
}

fn pick_node(nodes: &[PlanNode]) -> Result<usize> {
    Ok(Select::new("Node:", nodes.iter().map(|node| &node.name).collect()).raw_prompt()?.index)
}

fn ask_node(node: PlanNode) -> Result<PlanNode> {
    let CpuAndMemory { cpu_millicores, memory_bytes } = node.capacity;
    let capacity = CpuAndMemory {
        cpu_millicores: ask_amount("CPU:", cpu_millicores, show_cpu, quantity::millicores)?,
        memory_bytes: ask_amount("Memory:", memory_bytes, show_memory, quantity::node_bytes)?,
    };
    let pairs: Vec<_> = node.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let answer = edit("Labels:", &pairs.join(", "))?;
    let pairs = items(&answer).map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let labels = pairs.map(|(key, value)| (key.trim().into(), value.trim().into())).collect();
    let cost = edit("Cost:", &node.cost.map(|cost| cost.to_string()).unwrap_or_default())?;
    let cost = (!cost.trim().is_empty()).then(|| crate::nodes::parse_cost(&cost)).transpose()?;
    Ok(PlanNode { capacity, labels, cost, ..node })
}

/// An amount left as shown keeps its exact value, which the display rounds.
fn ask_amount(
    question: &str,
    current: u64,
    show: fn(u64) -> String,
    parse: fn(&str) -> Result<u64>,
) -> Result<u64> {
    let shown = show(current);
    let answer = Text::new(question).with_default(&shown).prompt()?;
    if answer == shown { Ok(current) } else { parse(&answer) }
}

fn edit(question: &str, current: &str) -> Result<String> {
    Ok(Text::new(question).with_initial_value(current).prompt()?)
}

fn items(list: &str) -> impl Iterator<Item = &str> {
    list.split(',').map(str::trim).filter(|item| !item.is_empty())
}

fn complete_path(typed: &str) -> Result<Vec<String>, CustomUserError> {
    let (folder, start) = typed.split_at(typed.rfind('/').map_or(0, |slash| slash + 1));
    let entries = std::fs::read_dir(Path::new(".").join(folder)).into_iter().flatten().flatten();
    let mut paths: Vec<String> = entries
        .filter_map(|entry| {
            let name = entry.file_name().into_string().ok()?;
            let slash = if entry.path().is_dir() { "/" } else { "" };
            (name.starts_with(start) && !name.starts_with('.'))
                .then(|| format!("{folder}{name}{slash}"))
        })
        .collect();
    paths.sort();
    Ok(paths)
}

//! The list of commands in `simuscale --help`, grouped by what a user is trying to do.

use clap::Command;

const GROUPS: [(&str, &[&str]); 6] = [
    ("Try it, without changing anything", &["demo", "survey", "backtest"]),
    ("Run it", &["check", "up", "autoscaler", "coordinator", "kubernetes", "completions"]),
    ("See how it is doing", &["status", "explain", "savings", "what-if", "doctor", "watch"]),
    (
        "Overrule it",
        &["pause", "resume", "pin", "unpin", "mode", "schedule", "thresholds", "restart"],
    ),
    ("Model and plan", &["fit", "infer", "plan"]),
    (
        "Research and development",
        &["simulate", "sweep", "benchmark", "experiment", "replay", "demo-service"],
    ),
];

/// Clap has no headings for subcommands. One that is in no group is listed in the last.
pub(crate) fn grouped(command: Command) -> Command {
    let styles = command.get_styles();
    let (heading, literal) = (styles.get_header(), styles.get_literal());
    let is_grouped = |name: &&str| GROUPS.iter().any(|(_, names)| names.contains(name));
    let mut list = String::new();
    for (index, (title, names)) in GROUPS.into_iter().enumerate() {
        list += &format!("{heading}{title}:{heading:#}\n");
        let others = command
            .get_subcommands()
            .map(Command::get_name)
            .filter(|name| index + 1 == GROUPS.len() && !is_grouped(name));
        for found in
            names.iter().copied().chain(others).filter_map(|name| command.find_subcommand(name))
        {
            let (name, about) = (found.get_name(), found.get_about().cloned().unwrap_or_default());
            list += &format!("  {literal}{name:13}{literal:#} {about}\n");
        }
        list += "\n";
    }
    let template = format!(
        "{{about}}\n\n{{usage-heading}} {{usage}}\n\n{list}{heading}Options:{heading:#}\n{{options}}\n\n\
         `simuscale COMMAND --help` describes a command's arguments."
    );
    command.help_template(template)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    fn undescribed(command: &Command) -> Vec<String> {
        let bare =
            command.get_arguments().filter(|arg| arg.get_help().is_none() && !arg.is_hide_set());
        let own = bare.map(|arg| format!("{} {}", command.get_name(), arg.get_id()));
        own.chain(command.get_subcommands().filter(|it| !it.is_hide_set()).flat_map(undescribed))
            .collect()
    }

    #[test]
    fn every_argument_is_described() {
        assert_eq!(undescribed(&crate::Cli::command()), [""; 0]);
    }

    #[test]
    fn every_command_is_listed_once_and_research_comes_last() {
        let mut command = grouped(crate::Cli::command());
        let help = command.render_help().to_string();
        for name in crate::Cli::command().get_subcommands().map(Command::get_name) {
            assert_eq!(help.matches(&format!("\n  {name} ")).count(), 1, "{name}");
        }
        let at = |name: &str| help.find(&format!("\n  {name} ")).unwrap();
        assert!(at("demo") < at("status") && at("pause") < at("experiment"), "{help}");
    }
}

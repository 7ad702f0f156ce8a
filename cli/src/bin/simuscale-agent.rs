fn main() -> std::process::ExitCode {
    agent::command::main()
}

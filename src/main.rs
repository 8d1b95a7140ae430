fn main() -> std::process::ExitCode {
    ackgate::cli::main()
}

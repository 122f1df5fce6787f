//! What `--help` shows below each command's options.

pub const ALL: &str = "Examples:
  outweir serve --demo
  outweir apply outweir.toml";

pub const SERVE: &str = "\
The admin token is OUTWEIR_TOKEN (16 characters or more). Without it, the first start makes one and \
keeps it in the data folder.

Examples:
  outweir serve --demo
  outweir serve --config outweir.toml --gateway 0.0.0.0:7480 --require-token
  outweir serve --database postgres://outweir@db/outweir --redis redis://redis";

pub const APPLY: &str = "Examples:
  outweir apply outweir.toml
  outweir apply outweir.toml --prune --dry-run --exit-code
  outweir apply outweir.toml --strict --if-revision 3f9a1c2e77b0-41";

pub const EXPORT: &str = "Examples:
  outweir export outweir.toml
  outweir export --format json";

pub const STATUS: &str = "Example:
  outweir status --format json";

pub const CALLS: &str = "Examples:
  outweir calls --outcome refused --follow
  outweir calls owr_06651728988000512f9a1c2e77b041";

pub const EXPLAIN: &str = "Example:
  outweir explain /payments/charges --method POST --caller checkout";

pub const TOKEN: &str = "Examples:
  outweir token create checkout-2030 --caller checkout
  outweir token create finance --role operator";

pub const CHECK: &str = "Example:
  outweir check outweir.toml";

pub const IMPORT: &str = "Examples:
  outweir import sentinel flow.json degrade.json --instances 4 --shadow
  outweir import dotnet app.config";

pub const REPLAY: &str = "Example:
  outweir replay --config outweir.toml calls.jsonl";

pub const BACKUP: &str = "Example:
  outweir backup monday.backup";

pub const RESTORE: &str = "Example:
  outweir restore monday.backup";

pub const MIGRATE: &str = "Example:
  outweir migrate --database postgres://outweir@db/outweir";

pub const RECOVER: &str = "Example:
  outweir recover --database postgres://outweir@db/outweir";

pub const COMPLETIONS: &str = "Example, for a file that ~/.bashrc then sources:
  outweir completions bash > ~/.outweir.bash";

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use crate::cli::Command;

    #[test]
    fn every_command_has_examples_and_they_parse() {
        let all = Command::command();
        for command in all.get_subcommands().chain([&all]) {
            let help = command.get_after_help().unwrap().to_string();
            let examples: Vec<_> = help.lines().filter(|line| line.starts_with("  ")).collect();
            assert!(!examples.is_empty(), "{help}");
            for example in examples {
                let words = example.split_whitespace().take_while(|word| *word != ">");
                assert!(Command::try_parse_from(words).is_ok(), "{example}");
            }
        }
    }
}

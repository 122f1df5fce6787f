use clap::Args;

use super::{
    Error,
    document_file::{DocumentFile, Remark},
    print,
};
use crate::config::{
    Config,
    lint::{Lint, Severity},
};

#[derive(Args)]
pub struct Check {
    #[command(flatten)]
    document: DocumentFile,
    /// Fail on warnings too
    #[arg(long)]
    strict: bool,
}

impl Check {
    pub fn run(self) -> Result<(), Error> {
        let file = self.document.read()?;
        let config: Config = file.document.items.iter().cloned().collect();
        let lint = Lint::of_file(&config);
        let findings = file.document.items.iter().flat_map(|item| lint.findings(item));
        let (errors, warnings): (Vec<_>, Vec<_>) =
            findings.partition(|finding| finding.severity == Severity::Error);
        let [errors, warnings] =
            [errors, warnings].map(|list| Vec::from_iter(list.into_iter().map(Remark::from)));
        file.warn(&warnings);
        if !errors.is_empty() {
            return Err(file.refusal(&file.locate(&errors)));
        }
        if self.strict && !warnings.is_empty() {
            return Err(format!("{} has warnings, and --strict was given", file.name).into());
        }
        let count = file.document.items.len();
        let plural = if count == 1 { "" } else { "s" };
        print(&format!("{} is valid: {count} item{plural}\n", file.name))
    }
}

use std::process::ExitCode;

use clap::Args;
use reqwest::{Method, header};

use super::{
    Error,
    document_file::{DocumentFile, ReadFile, Remark},
    print,
    server::{Refused, Server},
};
use crate::{
    admin::Difference,
    config::{Action, differences, reading::FieldError},
    store::Revision,
};

/// The exit code with which `--exit-code` says that something would change.
const WOULD_CHANGE: u8 = 3;

#[derive(Args)]
pub struct Apply {
    #[command(flatten)]
    document: DocumentFile,
    /// Also delete what the document leaves out
    #[arg(long)]
    prune: bool,
    /// Print the difference and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Exit with 3 if anything would change
    #[arg(long, requires = "dry_run")]
    exit_code: bool,
    /// Fail, and change nothing, if there is a warning
    #[arg(long)]
    strict: bool,
    /// Fail unless this is still the server's latest revision
    #[arg(long, value_name = "REVISION")]
    if_revision: Option<Revision>,
    #[command(flatten)]
    server: Server,
}

impl Apply {
    pub async fn run(self) -> Result<ExitCode, Error> {
        let file = self.document.read()?;
        let name = &file.name;
        // What a failed command leaves in a pipe or a file must not delete everything.
        if self.prune && file.source.value.as_object().is_some_and(|lists| lists.is_empty()) {
            return Err(format!(
                "{name} is empty; to prune everything, write a list in it, such as upstreams = []"
            )
            .into());
        }
        let mut difference = self.send(&file, self.dry_run || self.strict).await?;
        file.warn(&Vec::from_iter(difference.warnings.iter().map(Remark::from)));
        if self.strict && !difference.warnings.is_empty() {
            let why = format!("{name} has warnings, and --strict was given; nothing was changed");
            return Err(why.into());
        }
        if self.strict && !self.dry_run {
            difference = self.send(&file, false).await?;
        }
        print(&describe(&difference, self.dry_run))?;
        let is_told = self.exit_code && !difference.changes.is_empty();
        Ok(if is_told { WOULD_CHANGE.into() } else { ExitCode::SUCCESS })
    }

    async fn send(&self, file: &ReadFile, dry_run: bool) -> Result<Difference, Error> {
        let path = format!("config?prune={}&dry_run={dry_run}", self.prune);
        let answer = self.server.call(Method::POST, &path, |mut request| {
            if let Some(revision) = &self.if_revision {
                request = request.header(header::IF_MATCH, format!("\"{revision}\""));
            }
            request.json(&file.source.value)
        });
        answer.await.map_err(|error| match error.downcast_ref() {
            Some(Refused { problem, .. }) if problem.status == 422 => {
                let errors = problem.errors.iter();
                let errors = errors.map(|it| FieldError::of_field(&it.field, it.message.clone()));
                file.refusal(&Vec::from_iter(errors))
            }
            _ => error,
        })
    }
}

fn describe(Difference { revision, changes, .. }: &Difference, dry_run: bool) -> String {
    let mut text = String::new();
    for change in changes {
        let sign = match change.action {
            Action::Create => '+',
            Action::Update => '~',
            Action::Delete => '-',
        };
        text += &format!("{sign} {}/{}\n", change.kind, change.name);
        if let (Some(before), Some(after)) = (&change.before, &change.after) {
            text.extend(differences(before, after).iter().map(|line| format!("    {line}\n")));
        }
    }
    text + &match (changes.len(), dry_run) {
        (0, _) => "Nothing to change.\n".into(),
        (_, true) => "Dry run: nothing was changed.\n".into(),
        (_, false) => format!("Applied as revision {revision}.\n"),
    }
}

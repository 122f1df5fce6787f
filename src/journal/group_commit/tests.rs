use std::cell::{Cell, RefCell};

use futures_util::future::join_all;

use super::*;
use crate::store::EntryState;

const SYNC: Duration = Duration::from_millis(1);

/// A database that takes [`SYNC`] for each commit, and lists what it was given.
#[derive(Default)]
struct Disk {
    commits: RefCell<Vec<Vec<(WriteKind, String, EntryState)>>>,
    is_failing: Cell<bool>,
    most_writes: Option<usize>,
}

impl Disk {
    async fn serve<T>(&self, commits: &GroupCommit, calls: impl Future<Output = T>) -> T {
        let commit = |writes: Vec<Arc<JournalWrite>>| async move {
            sleep(SYNC).await;
            if self.is_failing.get() || self.most_writes.is_some_and(|most| writes.len() > most) {
                return Err(StoreError::Timeout);
            }
            let summary =
                writes.iter().map(|it| (it.kind, it.entry.request_id.clone(), it.entry.state));
            self.commits.borrow_mut().push(summary.collect());
            Ok(vec![true; writes.len()])
        };
        tokio::select! {
            () = commits.run(commit) => unreachable!(),
            result = calls => result,
        }
    }
}

fn entry(request_id: &str, state: EntryState) -> Entry {
    Entry {
        request_id: request_id.into(),
        upstream: "up".into(),
        caller: "shop".into(),
        key: None,
        holds_key: false,
        fingerprint: Vec::new(),
        stamp: None,
        state,
        status: None,
        node: String::new(),
        changed_ms: 0,
        resends: Vec::new(),
        notes: String::new(),
        resolution: None,
    }
}

fn begin(commits: &GroupCommit, id: &str) -> oneshot::Receiver<Answer> {
    let pending = entry(id, EntryState::Pending);
    let write =
        JournalWrite { kind: WriteKind::Begin, entry: pending, reply: vec![], terms: vec![] };
    commits.queue().push_first(write, entry(id, EntryState::NotSent))
}

fn finish(commits: &GroupCommit, id: &str) -> oneshot::Receiver<Answer> {
    let entry = entry(id, EntryState::Answered);
    commits.queue().push_last(JournalWrite {
        kind: WriteKind::Finish,
        entry,
        reply: vec![],
        terms: vec![],
    })
}

async fn call(commits: &GroupCommit, vendor_time: Duration) {
    let _open = commits.open_call();
    begin(commits, "a").await.unwrap().unwrap();
    sleep(vendor_time).await;
    finish(commits, "a").await.unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_lone_call_takes_two_commits_and_waits_for_no_other() {
    let (disk, commits) = (Disk::default(), GroupCommit::default());
    let began = Instant::now();
    disk.serve(&commits, call(&commits, Duration::ZERO)).await;
    assert_eq!((disk.commits.borrow().len(), began.elapsed()), (2, 2 * SYNC));
}

#[tokio::test(start_paused = true)]
async fn sixty_four_callers_share_each_commit_ten_calls_at_a_time() {
    let (disk, commits) = (Disk::default(), GroupCommit::default());
    let caller = async |number: u64| {
        for round in 0..50 {
            call(&commits, Duration::from_millis((number * 7 + round * 13) % 60)).await;
        }
    };
    disk.serve(&commits, join_all((0..64).map(caller))).await;
    let syncs = disk.commits.borrow().len();
    assert!(64 * 50 / syncs >= 10, "{syncs} commits");
}

#[tokio::test(start_paused = true)]
async fn after_a_failed_commit_results_are_written_later_and_entries_in_doubt_are_undone() {
    let (disk, commits) = (Disk::default(), GroupCommit::default());
    disk.is_failing.set(true);
    let calls = async {
        let (finished, in_doubt) = (finish(&commits, "done"), begin(&commits, "doubt"));
        in_doubt.await.unwrap().unwrap_err();
        for _ in 0..100 {
            begin(&commits, "never tried").await.unwrap().unwrap_err();
        }
        disk.is_failing.set(false);
        finished.await.unwrap().unwrap();
        // The failures have halved the groups, so the other write has a commit of its own.
        sleep(10 * SYNC).await;
    };
    disk.serve(&commits, calls).await;
    let expected = [("done", EntryState::Answered), ("doubt", EntryState::NotSent)];
    let expected = expected.map(|(id, state)| (WriteKind::Finish, id.to_owned(), state));
    assert_eq!(disk.commits.borrow().concat(), expected);
}

#[tokio::test(start_paused = true)]
async fn results_that_are_too_many_for_one_commit_are_written_in_several() {
    let (disk, commits) =
        (Disk { most_writes: Some(3), ..Disk::default() }, GroupCommit::default());
    let results = join_all((0..40).map(|_| finish(&commits, "a")));
    let written = tokio::time::timeout(Duration::from_secs(10), disk.serve(&commits, results));
    assert!(written.await.unwrap().into_iter().all(|answer| answer.unwrap().unwrap()));
}

#[tokio::test(start_paused = true)]
async fn an_entry_whose_call_gave_up_during_its_commit_is_undone() {
    let (disk, commits) = (Disk::default(), GroupCommit::default());
    let calls = async {
        drop(begin(&commits, "before"));
        let answer = begin(&commits, "during");
        for _ in 0..3 {
            tokio::task::yield_now().await;
        }
        drop(answer);
        sleep(10 * SYNC).await;
    };
    disk.serve(&commits, calls).await;
    let expected =
        [(WriteKind::Begin, EntryState::Pending), (WriteKind::Finish, EntryState::NotSent)];
    assert_eq!(
        disk.commits.borrow().concat(),
        expected.map(|(kind, state)| (kind, "during".into(), state))
    );
}

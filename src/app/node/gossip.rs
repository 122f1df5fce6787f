//! What a node tells the others each second, and what it does with their news.

use std::{
    cmp::Reverse,
    sync::{Arc, atomic::Ordering::Relaxed},
};

use tokio::sync::mpsc;

use crate::{
    admin::Transport,
    app::Services,
    clock::unix_ms,
    cluster::{Channel, Cleared, Deed, FollowerNews, News, NodeInfo, RuleNews, Second},
    config::Name,
    control::Report,
    metrics::OriginGauges,
    traffic::{About, Alert, AlertKind, TimeBucket},
};

/// How many of each kind of thing one node's news holds, and how many calls all nodes' together.
const MOST_TOLD: usize = 300;

impl Services {
    pub fn node_info(&self, bucket: &TimeBucket, origins: &[OriginGauges]) -> NodeInfo {
        let is_without_database =
            |alert: &Alert| alert.kind == AlertKind::DatabaseAway && alert.is_raised_here();
        let troubles = [
            (self.node.is_draining.load(Relaxed), "draining"),
            (self.node.is_without_redis.load(Relaxed), "no redis"),
            (self.telemetry.alerts.all().iter().any(is_without_database), "no database"),
        ];
        NodeInfo {
            id: self.node.id.clone(),
            host: gethostname::gethostname().to_string_lossy().into(),
            gateway: self.node.gateway.to_string(),
            version: env!("CARGO_PKG_VERSION").into(),
            revision: self.control.snapshot().revision.to_string(),
            started_ms: self.telemetry.started_ms,
            heard_ms: unix_ms(),
            calls_per_second: bucket.calls(),
            in_flight: origins.iter().map(|origin| origin.in_flight).sum(),
            waiting: origins.iter().map(|origin| origin.waiting).sum(),
            sockets: origins.iter().map(OriginGauges::sockets).sum(),
            troubles: troubles
                .into_iter()
                .filter(|(has, _)| *has)
                .map(|(_, trouble)| trouble.into())
                .collect(),
        }
    }

    pub fn tell_second(&self, bucket: &TimeBucket, origins: &[OriginGauges]) {
        let node = self.node_info(bucket, origins);
        *self.node.info.lock() = node.clone();
        if self.node.news.is_none() {
            return;
        }
        if self.node.is_without_redis.load(Relaxed) {
            let message = format!(
                "Node {} cannot reach Redis, and keeps to its share of each limit",
                node.host
            );
            self.telemetry.alerts.raise(
                AlertKind::RedisAway,
                About::Node(node.id.clone()),
                message,
            );
        }
        let peers = self.peers.current();
        let mut budgets = self.engine.budgets();
        budgets.sort_by_key(|it| Reverse((it.paused_for.is_some(), it.in_flight + it.waiting)));
        budgets.truncate(MOST_TOLD);
        let follower = |(name, Report { applied, error, counts, at_ms }): (Name, Report)| {
            let applied = applied.map(|revision| revision.to_string()).unwrap_or_default();
            FollowerNews { name, applied, error, counts, at_ms }
        };

        let config = self.control.snapshot().config;
        let rules = config.flow_rules().map(|rule| (rule, self.telemetry.metrics.rule(&rule.name)));
        let rules = rules
            .filter(|(_, counters)| counters.pass.get() + counters.block.get() > 0)
            .map(|(rule, counters)| {
                (
                    rule.name.clone(),
                    RuleNews::new(&counters, self.engine.rule_state(&rule.name).usage),
                )
            });
        self.node.tell(News::Second(Box::new(Second {
            node,
            bucket: bucket.bounded(),
            origins: origins.iter().take(MOST_TOLD).cloned().collect(),
            calls: self.telemetry.recent.take_untold((MOST_TOLD / (peers.len() + 1)).max(10)),
            alerts: self.telemetry.alerts.all().into_iter().filter(Alert::is_raised_here).collect(),
            rules: rules.take(MOST_TOLD).collect(),
            allocators: self.ids.marks().take(MOST_TOLD).collect(),
            vendor_budgets: budgets,
            deeds: self.node.deeds.all(),
            followers: self.control.reports_to_tell(MOST_TOLD).into_iter().map(follower).collect(),
            subscribers: Transport::counts(&self.telemetry),
        })));
    }

    fn hear(&self, news: News) {
        match news {
            News::Second(second) if second.node.id == self.node.id => {}
            News::Second(mut second) => {
                self.telemetry.add_peer(
                    std::mem::take(&mut second.bucket),
                    std::mem::take(&mut second.origins),
                );
                second.calls.drain(..).for_each(|call| self.telemetry.recent.recall(call));
                second.alerts.drain(..).for_each(|alert| self.telemetry.alerts.echo(alert));
                second.allocators.iter().for_each(|(name, (mark, _))| self.ids.hear(name, *mark));
                second.followers.drain(..).for_each(|follower| self.hear_follower(follower));
                let deeds = std::mem::take(&mut second.deeds);
                self.peers.hear(*second);
                deeds.iter().for_each(|deed| self.hear_deed(deed));
            }
            News::Paused(mut pauses) => {
                pauses.retain(|pause| pause.node != self.node.id);
                self.restore_pauses(pauses);
            }
            News::Done(deed) => self.hear_deed(&deed),
            News::Stopped(node) => self.peers.forget(&node),
        }
    }

    fn hear_follower(&self, FollowerNews { name, applied, error, counts, at_ms }: FollowerNews) {
        let cleared = Cleared::Follower(name.to_string());
        let applied = applied.parse().ok();
        if (applied.is_some() || error.is_some())
            && !self.node.deeds.has_cleared_since(&cleared, at_ms as u64)
        {
            self.control.hear_report(name, Report { applied, error, counts, at_ms });
        }
    }

    fn hear_deed(&self, deed: &Deed) {
        match &deed.cleared {
            _ if !self.node.deeds.add(deed) => {}
            Cleared::Follower(name) => self.control.forget_report(name, deed.at_ms as i64),
            // What this node knows of the budget, it has learnt since.
            Cleared::Budget(_) if deed.at_ms < self.telemetry.started_ms => {}
            Cleared::Budget(id) => {
                self.engine.forget_budget(id, Some(deed.at_ms + 1));
                self.peers.forget_budget(id);
            }
        }
    }

    pub async fn run_listener(self: Arc<Self>, channel: Channel) {
        channel.listen(|news| self.hear(news)).await;
    }
}

/// Ends after the node's last word.
pub async fn run_teller(mut channel: Channel, mut queue: mpsc::Receiver<News>) {
    while let Some(news) = queue.recv().await {
        // The ledger's connection is the one that says when Redis is away.
        let _ = channel.tell(&news).await;
        if matches!(news, News::Stopped(_)) {
            return;
        }
    }
}

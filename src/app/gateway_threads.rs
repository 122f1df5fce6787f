use std::{io, sync::Arc};

use tokio::{
    net::TcpListener,
    sync::oneshot,
    time::{Instant, timeout, timeout_at},
};

use super::{Services, Settings};
use crate::{
    server::{Certificate, Clients, Threads},
    traffic::MAX_SAVE_WAIT,
};

/// The gateway has threads to itself, so that no page, scrape or commit can hold up a call.
pub struct GatewayThreads {
    stop: Option<oneshot::Sender<()>>,
    ended: oneshot::Receiver<()>,
}

impl GatewayThreads {
    pub async fn start(
        listener: std::net::TcpListener,
        tls: Option<Arc<Certificate>>,
        services: &Arc<Services>,
        settings: &Settings,
    ) -> io::Result<Self> {
        // Runtimes may not be dropped inside another, as they are when a later one fails to start.
        let count = settings.threads.get();
        let started = tokio::task::spawn_blocking(move || {
            let threads = Threads::start("gateway", count)?;
            let listener = threads.first.block_on(async { TcpListener::from_std(listener) })?;
            io::Result::Ok((threads, listener))
        });
        let (threads, listener) = started.await??;
        let (stop, stopped) = oneshot::channel();
        let (end, ended) = oneshot::channel();
        let gateway = Arc::new(services.gateway(settings));
        let services = services.clone();
        let clients = Clients::new(settings.gateway_clients).with_tls(tls).on(&threads);
        let drain_timeout = settings.drain_timeout;
        let supervisor = services.supervisor.clone();
        let serve = async move {
            tokio::spawn(
                services.supervisor.essential("timers", services.engine.clone().run_timers()),
            );
            let is_draining = tokio::select! {
                () = clients.accept(&listener, gateway.clone()) => false,
                asked = stopped => asked.is_ok(),
            };
            if !is_draining {
                return;
            }
            let deadline = Instant::now() + drain_timeout;
            clients.drain(listener, gateway, drain_timeout).await;
            services.engine.close();
            // A journaled call whose caller has left has no connection to be seen by.
            let journal = &services.journal;
            let are_finished = clients.finish_short_calls(drain_timeout).await
                && timeout_at(deadline, journal.until_idle()).await.is_ok();
            if !are_finished {
                tracing::warn!("the drain timed out; breaking off the calls that remain");
                services.pool.close();
            }
            let journaled = timeout(MAX_SAVE_WAIT, journal.until_idle());
            let _ = tokio::join!(clients.finish_replies(MAX_SAVE_WAIT), journaled);
        };
        std::thread::Builder::new().name("gateway".into()).spawn(move || {
            threads.first.block_on(supervisor.essential("gateway port", serve));
            threads.stop();
            let _ = end.send(());
        })?;
        Ok(Self { stop: Some(stop), ended })
    }

    /// Returns when no call can be written any more.
    pub async fn drain(&mut self) {
        if let Some(stop) = self.stop.take() {
            let _ = stop.send(());
            let _ = (&mut self.ended).await;
        }
    }
}

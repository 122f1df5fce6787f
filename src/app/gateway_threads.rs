use std::{io, sync::Arc, time::Duration};

use tokio::{net::TcpListener, sync::oneshot};

use super::{Services, Settings};
use crate::server::{Certificate, Clients, Threads};

/// How long callers get to read the replies to calls that the drain had to break off.
const LAST_REPLIES: Duration = Duration::from_secs(1);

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
        let ((stop, stopped), (end, ended)) = (oneshot::channel(), oneshot::channel());
        let (services, gateway) = (services.clone(), Arc::new(services.gateway(settings)));
        let clients = Clients::new(settings.gateway_clients).with_tls(tls).on(&threads);
        let drain_timeout = settings.drain_timeout;
        let supervisor = services.supervisor.clone();
        let serve = async move {
            tokio::spawn(
                services.supervisor.essential("timers", services.engine.clone().run_timers()),
            );
            tokio::spawn(
                services.supervisor.essential("idle sockets", services.pool.clone().run_sweeper()),
            );
            let asked = tokio::select! {
                () = clients.accept(listener, gateway) => false,
                asked = stopped => asked.is_ok(),
            };
            if asked && !clients.drain(drain_timeout).await {
                tracing::warn!("the drain timed out; breaking off the calls that remain");
                services.engine.close();
                services.pool.cut_all();
                clients.drain(LAST_REPLIES).await;
            }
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

//! The whole shop, over HTTP, with a Redis and a database for each test.

use std::sync::LazyLock;
use std::time::{Duration, Instant};

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use serde_json::{Value, json};
use shop::Shop;
use shop::payments::PaymentService;
use sqlx::SqlitePool;
use stream_runtime::{Admin, GateState, TestServer};

static METRICS: LazyLock<PrometheusHandle> = LazyLock::new(|| PrometheusBuilder::new().install_recorder().unwrap());

const TOKEN: &str = "secret";

struct OpenShop {
    url: String,
    database: SqlitePool,
    payments: PaymentService,
    admin: Admin,
    _resources: (TestServer, tempfile::TempDir),
}

impl OpenShop {
    async fn start(handlers: Value) -> Self {
        let (redis, folder) = (TestServer::start().await, tempfile::tempdir().unwrap());
        let database = shop::open_database(&folder.path().join("shop.db")).await.unwrap();
        let payments = PaymentService::default();
        let shop = Shop {
            redis_url: redis.url(),
            database: database.clone(),
            payments: payments.clone(),
            remind_after: Duration::from_millis(200),
            handlers: serde_json::from_value(handlers).unwrap(),
            metrics: METRICS.clone(),
        };
        let (runtime, routes) = shop.assemble().await.unwrap();
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(runtime.run_until(std::future::pending::<()>()));
        let admin = Admin::connect(redis.url()).await.unwrap();
        let routes = routes.merge(shop::http::dashboard(admin.clone(), TOKEN));
        tokio::spawn(axum::serve(listener, routes).into_future());
        let shop = Self { url, database, payments, admin, _resources: (redis, folder) };
        until("the shop is ready", async || shop.get("/health/ready").is_some()).await;
        shop
    }

    fn get(&self, path: &str) -> Option<String> {
        ureq::get(format!("{}{path}", self.url)).call().ok()?.body_mut().read_to_string().ok()
    }

    fn post(&self, path: &str, body: Value) {
        ureq::post(format!("{}{path}", self.url)).content_type("application/json").send(body.to_string()).unwrap();
    }

    fn order(&self, tenant: &str, cart: &str, cents: i64) {
        self.post("/orders", json!({ "tenant": tenant, "account": tenant, "cart": cart, "cents": cents }));
    }

    async fn numbers(&self, query: &'static str) -> Vec<i64> {
        sqlx::query_scalar(query).fetch_all(&self.database).await.unwrap()
    }

    async fn shipped(&self) -> Vec<i64> {
        self.numbers("SELECT order_id FROM shipments ORDER BY id").await
    }

    async fn billing(&self) -> stream_runtime::admin::GroupStatus {
        self.admin.status("orders").await.unwrap().groups.remove(0)
    }
}

async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !condition().await {
        assert!(Instant::now() < deadline, "never true: {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn orders_are_charged_shipped_in_order_and_reported_and_a_declined_one_is_a_dead_letter() {
    let shop = OpenShop::start(json!({ "charge": { "concurrency": 1 } })).await;
    [100, 0, 20, 3].into_iter().for_each(|cents| shop.order("bakery", "c", cents));
    until("three have shipped", async || shop.shipped().await.len() == 3 && shop.billing().await.dead == 1).await;
    assert_eq!((shop.shipped().await, shop.payments.cents_taken()), (vec![1, 3, 4], 123));
    assert_eq!(shop.get("/orders/2").unwrap(), r#"{"id":2,"is_shipped":false}"#);

    shop.admin.fire_cron("nightly").await.unwrap();
    until("the report is made", async || shop.numbers("SELECT cents FROM reports").await == [123]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn only_the_cart_that_stays_unpaid_gets_a_reminder() {
    let shop = OpenShop::start(json!({})).await;
    shop.order("bakery", "paid", 450);
    until("the order has shipped", async || shop.shipped().await == [1]).await;
    ["paid", "left"].into_iter().for_each(|cart| shop.post("/carts", json!({ "cart": cart })));
    until("the reminder is sent", async || shop.numbers("SELECT cart = 'left' FROM reminders").await == [1]).await;
    let carts = async || shop.admin.status("carts").await.unwrap().groups.remove(0);
    until("both are settled", async || carts().await.waiting + carts().await.pending == 0).await;
    assert_eq!(shop.admin.status("reminders").await.unwrap().length, 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_outage_of_the_payment_service_makes_no_dead_letter() {
    let shop = OpenShop::start(json!({})).await;
    shop.payments.set_down(true);
    (0..30).for_each(|_| shop.order("bakery", "c", 10));
    until("the breaker is open", async || shop.billing().await.gate == GateState::BreakerOpen).await;
    shop.payments.set_down(false);
    until("all have shipped", async || shop.shipped().await.len() == 30).await;
    assert_eq!((shop.billing().await.dead, shop.payments.cents_taken()), (0, 300));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_small_tenant_does_not_wait_for_a_large_ones_import() {
    let shop = OpenShop::start(json!({ "charge": { "rate": "5/s" } })).await;
    (0..300).for_each(|_| shop.order("megacorp", "c", 10));
    shop.order("bakery", "c", 10);
    until("the bakery's order has shipped", async || shop.shipped().await.contains(&301)).await;
    assert!(shop.shipped().await.len() < 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn operators_find_probes_metrics_and_the_dashboard_on_the_same_server() {
    let shop = OpenShop::start(json!({})).await;
    assert!(shop.get("/health/live").is_some());
    assert!(shop.get("/metrics").unwrap().contains("stream_runtime_connected"));
    assert_eq!(shop.get("/dashboard/overview"), None);
    let overview = || {
        ureq::get(format!("{}/dashboard/overview", shop.url)).header("Authorization", format!("Bearer {TOKEN}")).call()
    };
    until("the dashboard lists billing", async || {
        overview().unwrap().body_mut().read_to_string().unwrap().contains("billing")
    })
    .await;
}

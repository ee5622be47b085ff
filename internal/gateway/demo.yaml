redis:
  url: ${REDIS_URL}

origins:
  shop:
    url: sqlite:orders.db
    fleet_max_loads: 5

caches:
  order-total:
    origin: shop
    query: >
      SELECT user_code, COUNT(*) AS orders, ROUND(SUM(price), 2) AS total
      FROM orders WHERE user_code = ? GROUP BY user_code
    key_pattern: ^u[0-9]+$
    filter:
      query: SELECT DISTINCT user_code FROM orders
    pins: [u0]
    # Short, so that reads end in every way within a minute.
    ttl: 20s
    local_ttl: 3s
    stale_while_revalidate: 1m

# Every gateway of the fleet reads this same file.
redis:
  url: redis://127.0.0.1:${REDIS_PORT}

origins:
  shop:
    url: mysql://shop:${DB_PASSWORD}@127.0.0.1:${DB_PORT}/shop
    # The account may hold five connections, however many gateways there are.
    fleet_max_loads: 5
    max_wait: 10s
    timeout: 5s

caches:
  order-total:
    origin: shop
    # Without GROUP BY, a user who has no orders would get a row of NULLs, not 404.
    query: |
      SELECT user_code, COUNT(*) AS orders, SUM(price) AS total, MAX(create_time) AS last_order
      FROM orders
      WHERE user_code = ?
      GROUP BY user_code
    key_pattern: ^u[0-9]+$
    filter:
      query: SELECT DISTINCT user_code FROM orders
    pins: [u0, u1]
    ttl: 15s
    jitter: 0.3
    stale_while_revalidate: 1m
    stale_if_error: 10m

  order:
    origin: shop
    query: SELECT id, user_code, name, price, create_time FROM orders WHERE id = ?
    # No leading zeros: to the database 007 is 7, but to the cache it is another key.
    key_pattern: ^[1-9][0-9]{0,8}$
    ttl: 5m

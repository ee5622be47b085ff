-- A million orders of the users u0 to u1999, for MariaDB or MySQL 8.
-- user_code has no index, so each user's total reads the whole table.
CREATE TABLE orders (
  id          INTEGER PRIMARY KEY,
  user_code   VARCHAR(32) NOT NULL,
  name        VARCHAR(64) NOT NULL,
  price       DECIMAL(10, 2) NOT NULL,
  create_time TIMESTAMP NOT NULL
);

INSERT INTO orders
WITH RECURSIVE
  thousand (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM thousand WHERE n < 999),
  million (id) AS (SELECT 1000 * a.n + b.n + 1 FROM thousand a, thousand b)
SELECT id, CONCAT('u', (id - 1) % 2000), CONCAT('order ', id), (100 + id * id % 99991) / 100,
  TIMESTAMP '2024-06-01 00:00:00' + INTERVAL id DIV 10 SECOND
FROM million
ORDER BY id;

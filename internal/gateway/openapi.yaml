openapi: 3.0.3
info:
  title: levee serve
  version: "1"
  description: |
    The results of SQL queries, through a read-through cache and within each database's budget.

    The gateway speaks HTTP/1.1. A client has 10 s to send a request, and is dropped if it takes
    nothing of an answer for 20 to 25 s. An idle connection is closed after 2 minutes.
    A method that a path lacks gets 405 method_not_allowed, and Allow has those that it takes.
  license: {name: MIT}
servers:
  - url: /
security:
  - bearer: []
  - basic: []
  - {} # a gateway on loopback may have no token

paths:
  /v1/{cache}/{key}:
    parameters:
      - $ref: '#/components/parameters/cache'
      - name: key
        in: path
        required: true
        description: A key of several parts takes one more path segment for each further part.
        schema: {type: string}
    get:
      operationId: read
      summary: Read one key
      parameters: &reading
        - $ref: '#/components/parameters/cacheControl'
        - $ref: '#/components/parameters/ifNoneMatch'
        - $ref: '#/components/parameters/priority'
        - $ref: '#/components/parameters/tenant'
      responses: &read
        '200': {$ref: '#/components/responses/value'}
        '304': {$ref: '#/components/responses/notModified'}
        '400': {$ref: '#/components/responses/badRequest'}
        '401': {$ref: '#/components/responses/unauthorized'}
        '403': {$ref: '#/components/responses/forbidden'}
        '404': {$ref: '#/components/responses/notFound'}
        '502': {$ref: '#/components/responses/originFailed'}
        '503': {$ref: '#/components/responses/unavailable'}
        '504': {$ref: '#/components/responses/timeout'}
    delete:
      operationId: invalidate
      summary: Invalidate one key in every gateway
      responses: &invalidated
        '202': {$ref: '#/components/responses/deferred'}
        '204': {$ref: '#/components/responses/invalidated'}
        '400': {$ref: '#/components/responses/badRequest'}
        '401': {$ref: '#/components/responses/unauthorized'}
        '403': {$ref: '#/components/responses/forbidden'}
        '404': {$ref: '#/components/responses/notFound'}
        '503': {$ref: '#/components/responses/unavailable'}

  /v1/{cache}/{first}/{second}:
    parameters:
      - $ref: '#/components/parameters/cache'
      - {name: first, in: path, required: true, schema: {type: string}}
      - {name: second, in: path, required: true, schema: {type: string}}
    get:
      operationId: readTwoParts
      summary: Read one key of two parts
      parameters: *reading
      responses: *read
    delete:
      operationId: invalidateTwoParts
      summary: Invalidate one key of two parts
      responses: *invalidated

  /v1/{cache}:
    parameters:
      - $ref: '#/components/parameters/cache'
    get:
      operationId: readBatch
      summary: Read several keys
      description: |
        If every valid key is shed or fails at the database, the answer is the error of one of them.

        A batch holds at most 8 MiB of values while it waits for its client. One with more is read
        and written in waves. A wave is sized by the cache's recent values, so the first batch that
        meets large ones reads them all before it lets go of most.
      parameters:
        - name: key
          in: query
          required: true
          description: A key of several parts is written as in a path, such as acme/kettle, and then encoded like any other value of a query.
          schema: {type: array, minItems: 1, maxItems: 100, items: {type: string}}
        - $ref: '#/components/parameters/cacheControl'
        - $ref: '#/components/parameters/ifNoneMatch'
        - $ref: '#/components/parameters/priority'
        - $ref: '#/components/parameters/tenant'
      responses:
        '200': {$ref: '#/components/responses/batch'}
        '304': {$ref: '#/components/responses/notModified'}
        '400': {$ref: '#/components/responses/badRequest'}
        '401': {$ref: '#/components/responses/unauthorized'}
        '403': {$ref: '#/components/responses/forbidden'}
        '404': {$ref: '#/components/responses/notFound'}
        '502': {$ref: '#/components/responses/originFailed'}
        '503': {$ref: '#/components/responses/unavailable'}
        '504': {$ref: '#/components/responses/timeout'}
    delete:
      operationId: invalidateBatch
      summary: Invalidate keys and tags, or with no query the whole cache
      description: |
        It takes 1,000 keys and tags in all. If some are invalid, the answer is 400 and the others
        are still invalidated. It reads no body, so check that a list of keys is in the query and
        is not empty.
      parameters:
        - {name: key, in: query, schema: {type: array, maxItems: 1000, items: {type: string}}}
        - {name: tag, in: query, schema: {type: array, maxItems: 1000, items: {type: string}}}
      responses: *invalidated

  /v1/_tags/{tag}:
    delete:
      operationId: invalidateTag
      summary: Invalidate every value that has a tag, in all caches
      parameters:
        - {name: tag, in: path, required: true, schema: {type: string}}
      responses: &tagsInvalidated
        '202': {$ref: '#/components/responses/deferred'}
        '204': {$ref: '#/components/responses/invalidated'}
        '400': {$ref: '#/components/responses/badRequest'}
        '401': {$ref: '#/components/responses/unauthorized'}
        '403': {$ref: '#/components/responses/forbidden'}
        '503': {$ref: '#/components/responses/unavailable'}

  /v1/_tags:
    delete:
      operationId: invalidateTags
      summary: Invalidate several tags
      description: If some are invalid, the answer is 400 and the others are still invalidated.
      parameters:
        - {name: tag, in: query, required: true, schema: {type: array, minItems: 1, maxItems: 1000, items: {type: string}}}
      responses: *tagsInvalidated

  /healthz:
    get:
      operationId: health
      summary: Say that the gateway runs, whatever the state of Redis and the databases
      security: []
      responses:
        '200': {description: It runs., content: {text/plain: {schema: {type: string}}}}

  /metrics:
    get:
      operationId: metrics
      summary: Give metrics for Prometheus
      responses:
        '200': {description: "levee's metrics, the pools' (go_sql_*) and the process's.", content: {text/plain: {schema: {type: string}}}}
        '401': {$ref: '#/components/responses/unauthorized'}
        '403': {$ref: '#/components/responses/forbidden'}

components:
  securitySchemes:
    bearer: {type: http, scheme: bearer}
    basic: {type: http, scheme: basic, description: 'Any user, with the token as the password.'}

  parameters:
    cache: {name: cache, in: path, required: true, description: A name under caches in the config., schema: {type: string}}
    cacheControl:
      name: Cache-Control
      in: header
      description: |
        Makes this read stricter than the rest.

        - `no-cache` sees every invalidation that has reached Redis, from any gateway, and takes no
          stale copy. It costs a round trip to Redis, or a load while that is away.
        - `max-age=5` takes no value whose load began over 5 s ago, and no stale copy unless
          `max-stale` is there too. With 0 it always loads, within the budget.
        - `must-revalidate` or `max-stale=0` waits for the reload or fails, where others get a stale
          copy. Any other `max-stale` leaves the cache's own stale windows in force.
        - `only-if-cached` gets 504 in place of a load.
      schema: {type: string}
    ifNoneMatch: {name: If-None-Match, in: header, description: An ETag of an earlier answer., schema: {type: string}}
    priority:
      name: Levee-Priority
      in: header
      description: Whose load goes first when loads queue.
      schema: {type: string, enum: [batch, normal, critical]}
    tenant:
      name: Levee-Tenant
      in: header
      description: Queued loads of one priority are served in turn, tenant by tenant. It does not change the result, so put the tenant in the key as well.
      schema: {type: string, maxLength: 256}

  responses:
    value:
      description: "The key's row, or its rows. It has Cache-Control: no-store, since an HTTP cache would not hear of invalidations."
      headers:
        ETag: {required: true, description: The same in every gateway., schema: {type: string}}
        Age: {required: true, description: Seconds since its load began., schema: {type: integer, minimum: 0}}
        Cache-Status:
          description: |
            Where the answer came from, as in RFC 9211: this gateway's memory or filter (local),
            Redis (redis), the database (miss), or a copy that is past its TTL or could not be
            checked after an outage (stale).
          required: true
          schema:
            type: string
            enum: [levee; hit; detail=local, levee; hit; detail=redis, levee; hit; detail=stale, levee; fwd=miss]
      content: {application/json: {schema: {$ref: '#/components/schemas/Value'}}}
    batch:
      description: Each key, as it was written, in exactly one of three fields.
      headers:
        ETag: {description: 'Absent if a key has failed, or the values take over 8 MiB.', schema: {type: string}}
      content: {application/json: {schema: {$ref: '#/components/schemas/Batch'}}}
    notModified:
      description: The answer has the ETag in If-None-Match.
      headers:
        ETag: {required: true, schema: {type: string}}
    invalidated: {description: Redis has taken the invalidation.}
    deferred: {description: 'Redis is away. This gateway has dropped the values, and tells the others when it is back. That is lost if the gateway ends first.'}
    badRequest:
      description: |
        invalid_key if the key breaks a pattern or the rules for keys. invalid_tag if a tag is empty
        or has over 256 bytes. bad_request for a batch with no keys or too many, an unknown name in
        the query, or a header that cannot be read.
      content: &error {application/json: {schema: {$ref: '#/components/schemas/Error'}}}
    unauthorized:
      description: 'unauthorized: the token is missing or wrong.'
      headers:
        WWW-Authenticate: {required: true, schema: {type: string}}
      content: *error
    forbidden: {description: 'forbidden_host if a gateway without a token is not called by a loopback name, or read_only for a DELETE with the read token.', content: *error}
    notFound: {description: 'not_found if the key has no row, with Age and Cache-Status as for a value, or unknown_cache.', content: *error}
    originFailed: {description: 'origin_failed: the query failed here or twice in other gateways, or its result does not fit the rows setting or JSON.', content: *error}
    unavailable:
      description: overloaded if the read was shed, or shutting_down.
      headers:
        Retry-After: {required: true, schema: {type: integer}}
      content: *error
    timeout: {description: 'origin_timeout if the query outlasted the timeout of its origin, or not_cached for a request with only-if-cached.', content: *error}

  schemas:
    Row:
      type: object
      additionalProperties: true
      description: |
        One property for each column of the query.

        | SQL | JSON |
        | --- | --- |
        | Integers, decimals | A number with every digit: `9007199254740993`, `12.50` |
        | Floats | The shortest number that reads back the same |
        | NaN, infinities | `"NaN"`, `"Infinity"`, `"-Infinity"` |
        | NULL | `null` |
        | Booleans | `true` and `false` from PostgreSQL, `1` and `0` from the others |
        | Binary | A base64 string |
        | Dates | `"2024-06-01"` |
        | `timestamptz`, MySQL's `TIMESTAMP`, SQLite's `DATETIME` and `TIMESTAMP` | In UTC: `"2024-06-01T10:00:00.25Z"` |
        | PostgreSQL's `timestamp`, MySQL's `DATETIME`, and its `TIMESTAMP` if the URL sets `time_zone` | Without a zone: `"2024-06-01T12:00:00"` |
        | `json` and `jsonb` of PostgreSQL and MySQL | The document itself |
        | Anything else, such as arrays and MariaDB's `JSON` | The database's text, as a string |

        JavaScript's `JSON.parse` rounds numbers to doubles; for such a client, cast the column to
        text in the query. SQLite stores decimals as floats.
    Value:
      oneOf:
        - $ref: '#/components/schemas/Row'
        - {type: array, items: {$ref: '#/components/schemas/Row'}}
    Batch:
      type: object
      required: [values, not_found, failed]
      properties:
        values: {type: object, additionalProperties: {$ref: '#/components/schemas/Value'}}
        not_found: {type: array, items: {type: string}}
        failed: {type: object, additionalProperties: {$ref: '#/components/schemas/Error'}}
    Error:
      type: object
      description: It never holds SQL, a secret or the key. The cause of a 502 or 504 is in the log and on the dashboard.
      required: [status, error, message]
      properties:
        status: {type: integer}
        message: {type: string}
        error:
          type: string
          enum: [invalid_key, invalid_tag, bad_request, unauthorized, forbidden_host, read_only, not_found, unknown_cache,
            method_not_allowed, origin_failed, overloaded, shutting_down, origin_timeout, not_cached]

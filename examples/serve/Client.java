// Reads users' totals from levee serve, and invalidates them. It needs Java 11.
//
//     levee serve --demo &
//     java Client.java http://127.0.0.1:8080 u7 u8

import java.io.IOException;
import java.net.URI;
import java.net.URLEncoder;
import java.net.http.HttpClient;
import java.net.http.HttpRequest;
import java.net.http.HttpResponse;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.Optional;

public class Client {
    private static final HttpClient HTTP = HttpClient.newBuilder().version(HttpClient.Version.HTTP_1_1).build();

    /** Returns the answer's JSON, or nothing if there is no such row. A 503 is worth another try in a second. */
    static Optional<String> call(String method, String gateway, String cache, String... key) throws IOException, InterruptedException {
        var url = new StringBuilder(gateway + "/v1/" + cache);
        for (String part : key) { // URLEncoder writes a space as +, which in a path is a plus sign
            url.append('/').append(URLEncoder.encode(part, StandardCharsets.UTF_8).replace("+", "%20"));
        }
        var request = HttpRequest.newBuilder(URI.create(url.toString()))
                .method(method, HttpRequest.BodyPublishers.noBody())
                .header("Authorization", "Bearer " + System.getenv().getOrDefault("LEVEE_TOKEN", ""))
                .timeout(Duration.ofSeconds(15))
                .build();
        var response = HTTP.send(request, HttpResponse.BodyHandlers.ofString());
        if (response.statusCode() == 404 && response.body().contains("\"error\":\"not_found\"")) {
            return Optional.empty();
        }
        if (response.statusCode() >= 300) {
            throw new IOException(response.body());
        }
        return Optional.of(response.body());
    }

    public static void main(String[] args) throws IOException, InterruptedException {
        for (int i = 1; i < args.length; i++) {
            System.out.println(call("GET", args[0], "order-total", args[i]).orElse("None").strip());
            call("DELETE", args[0], "order-total", args[i]); // after a write to the database has committed
        }
    }
}

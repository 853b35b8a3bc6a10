import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.URI;
import java.util.concurrent.Executors;
import org.apache.flink.statefun.sdk.java.StatefulFunctions;
import org.apache.flink.statefun.sdk.java.handler.RequestReplyHandler;
import org.apache.flink.statefun.sdk.java.slice.Slices;

/** Serves the functions of the end-to-end tests on Apache's Java SDK. Usage: java Main HOST:PORT [upgraded] */
final class Main {
  /** A worker opens many connections at once. */
  private static final int WAITING_CONNECTIONS = 1024;

  public static void main(String[] args) throws IOException {
    var functions = new StatefulFunctions();
    Functions.register(functions, args.length > 1 && args[1].equals("upgraded"));
    Agents.register(functions);
    Streams.register(functions);
    RequestReplyHandler handler = functions.requestReplyHandler();

    // Otherwise each body waits until its headers have been acknowledged.
    System.setProperty("sun.net.httpserver.nodelay", "true");
    URI listen = URI.create("http://" + args[0]);
    var server = HttpServer.create(new InetSocketAddress(listen.getHost(), listen.getPort()), WAITING_CONNECTIONS);
    server.setExecutor(Executors.newCachedThreadPool());
    server.createContext("/", exchange -> serve(handler, exchange));
    server.start();
    System.out.println("serving functions");
  }

  private static void serve(RequestReplyHandler handler, HttpExchange exchange) throws IOException {
    try (exchange) {
      byte[] request = exchange.getRequestBody().readAllBytes();
      byte[] reply;
      try {
        reply = handler.handle(Slices.wrap(request)).join().toByteArray();
      } catch (RuntimeException failure) {
        failure.printStackTrace();
        exchange.sendResponseHeaders(500, -1);
        return;
      }
      exchange.getResponseHeaders().set("Content-Type", "application/octet-stream");
      exchange.sendResponseHeaders(200, reply.length);
      exchange.getResponseBody().write(reply);
    }
  }
}

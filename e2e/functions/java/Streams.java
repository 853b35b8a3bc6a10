import java.util.List;
import org.apache.flink.statefun.sdk.java.Context;
import org.apache.flink.statefun.sdk.java.StatefulFunctions;
import org.apache.flink.statefun.sdk.java.TypeName;
import org.apache.flink.statefun.sdk.java.message.EgressMessageBuilder;
import org.apache.flink.statefun.sdk.java.message.Message;

/** The herald, which ../streams.go describes. */
final class Streams {
  private static final TypeName STREAM = TypeName.typeNameFromString("io.statefun.runtime/stream");

  static void register(StatefulFunctions functions) {
    Sdk.bind(functions, "e2e/herald", Streams::herald, List.of());
  }

  private static void herald(Context context, Message message) {
    context.send(EgressMessageBuilder.forEgress(STREAM).withValue(message.asUtf8String()).build());
  }
}

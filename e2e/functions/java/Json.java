import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import com.google.gson.reflect.TypeToken;
import org.apache.flink.statefun.sdk.java.TypeName;
import org.apache.flink.statefun.sdk.java.types.SimpleType;
import org.apache.flink.statefun.sdk.java.types.Type;

/** Types whose values are JSON, which the SDK does not have. */
final class Json {
  private static final Gson GSON = new Gson();

  static <T> Type<T> type(String typename, Class<T> shape) {
    return type(typename, TypeToken.get(shape));
  }

  static <T> Type<T> type(String typename, TypeToken<T> shape) {
    return SimpleType.simpleTypeFrom(TypeName.typeNameFromString(typename), Json::write, bytes -> read(bytes, shape));
  }

  static byte[] write(Object value) {
    return GSON.toJson(value).getBytes(UTF_8);
  }

  static <T> T read(byte[] bytes, TypeToken<T> shape) {
    return GSON.fromJson(new String(bytes, UTF_8), shape);
  }
}
